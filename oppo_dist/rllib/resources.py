"""What a trial reserves."""

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.tune import PlacementGroupFactory

from oppo_dist.config.placement import Placement
from oppo_dist.round_loop import BONUS_GPU_SHARE


def placement_group(config: AlgorithmConfig, placement: Placement) -> PlacementGroupFactory:
    """The driver's bundle, one for each env actor, and one for each learner that needs more.

    The driver waits while the first learner trains, so the two share their cores. It holds its whole bundle,
    so a GPU belongs there only when the driver is the learner.
    """
    threads, on_gpu = placement.learner_threads or 1, placement.device == "cuda"
    driver = {"CPU": max(config.num_cpus_for_main_process, threads), **config.custom_resources_for_main_process}
    bonus_gpus = BONUS_GPU_SHARE if placement.bonus_device == "cuda" and not on_gpu else 0
    if placement.runtime == "inline":
        bundles = [driver | {"GPU": on_gpu + bonus_gpus}]
    else:
        learners = [{"CPU": threads if rank else 0, "GPU": int(on_gpu)} for rank in range(placement.learners)]
        bundles = [driver, *[{"CPU": 1}] * (placement.actors or 1), *learners, {"GPU": bonus_gpus}]
    return PlacementGroupFactory([each for each in bundles if any(each.values())], strategy=config.placement_strategy)

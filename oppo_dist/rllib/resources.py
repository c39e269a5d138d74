"""A Tune trial reserves its CPUs and GPUs as one Ray placement group, which this module builds."""

import ray
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.tune import PlacementGroupFactory

from oppo_dist.config.placement import Placement
from oppo_dist.errors import InputError
from oppo_dist.resources.estimates import BONUS_GPU_SHARE


def placement_group(config: AlgorithmConfig, placement: Placement) -> PlacementGroupFactory:
    """Reserve a bundle for the driver, one for each env actor, and one for each learner that needs its own.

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
    group = PlacementGroupFactory([each for each in bundles if any(each.values())], strategy=config.placement_strategy)
    _check_fits(group)
    return group


def _check_fits(group: PlacementGroupFactory) -> None:
    """Refuse a trial that Tune would wait on for ever. Only a Ray on loopback is checked, as any other may grow."""
    if not ray.is_initialized() or ray.util.get_node_ip_address() != "127.0.0.1":
        return
    for resource, need in group.required_resources.items():
        if need > (supply := ray.cluster_resources().get(resource, 0)):
            raise InputError(
                f"a trial needs {need:g} {resource}s, as {group.bundles}, and this Ray has {supply:g}; "
                "lower num_env_runners or the learners' share"
            )

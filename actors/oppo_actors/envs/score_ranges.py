"""The worst and the best scores of well-known Gymnasium environments, found from their settings alone."""

from oppo_actors.envs import mazes
from oppo_actors.envs.minigrid import is_minigrid_id
from oppo_actors.envs.wrappers import full_name, name_and_arguments
from oppo_actors.fields import Flat

_RANGES = {
    "Acrobot-v1": (-500.0, 0.0),
    "Blackjack-v1": (-1.0, 1.0),
    "CartPole-v0": (0.0, 200.0),
    "CartPole-v1": (0.0, 500.0),
    "FrozenLake-v1": (0.0, 1.0),
    "FrozenLake8x8-v1": (0.0, 1.0),
    "MountainCar-v0": (-200.0, 0.0),
    "MountainCarContinuous-v0": (0.0, 100.0),  # Standing still scores 0. Wasting fuel scores less.
}
_ARGUMENTS_THAT_KEEP_RANGE = {"desc", "is_slippery", "map_name", "render_mode", "success_rate"}
_WRAPPERS_THAT_KEEP_REWARDS = {
    "gymnasium.wrappers": (
        "DelayObservation DiscretizeObservation DtypeObservation FilterObservation FlattenObservation "
        "FrameStackObservation GrayscaleObservation RecordEpisodeStatistics RescaleObservation ReshapeObservation "
        "ResizeObservation StickyAction TimeAwareObservation"
    ),
    "minigrid.wrappers": (
        "DictObservationSpaceWrapper DirectionObsWrapper FlatObsWrapper FullyObsWrapper ImgObsWrapper "
        "MoveActionWrapper OneHotPartialObsWrapper ReseedWrapper RGBImgObsWrapper RGBImgPartialObsWrapper "
        "StochasticActionWrapper SymbolicObsWrapper ViewSizeWrapper"
    ),
    "oppo_dist.wrappers": "NoisyTV",
}


def known_range(name: str, settings: Flat) -> tuple[float, float] | None:
    """Return the worst and the best score, or None if the id is unknown here or a setting may change them."""
    if not keeps_rewards(settings):
        return None
    if is_minigrid_id(name) and ":" not in name:
        return (-1.0, 1.0) if "Dynamic-Obstacles" in name else (0.0, 1.0)  # There a collision costs 1.
    if mazes.is_maze_id(name):
        return mazes.score_range(name, settings)
    arguments = {key.removeprefix("env_kwargs.") for key in settings if key.startswith("env_kwargs.")}
    return _RANGES.get(name) if arguments <= _ARGUMENTS_THAT_KEEP_RANGE else None


def keeps_rewards(settings: Flat) -> bool:
    """Return whether each of `env_wrappers` is known to leave the rewards and the episodes' ends as they are."""
    for wrapper in settings.get("env_wrappers", []):
        name, _ = name_and_arguments(wrapper)
        module, _, class_name = full_name(name).rpartition(":")
        if class_name not in _WRAPPERS_THAT_KEEP_REWARDS.get(module, "").split():
            return False
    return True

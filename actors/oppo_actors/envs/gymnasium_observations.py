"""What an agent can see of a Gymnasium environment's observations, under the settings `pictures` and `missions`."""

import gymnasium

from oppo_actors.envs.env_info import ObservationPart
from oppo_actors.envs.minigrid import is_minigrid
from oppo_actors.envs.minigrid_leaves import decoded_leaves, native_leaves
from oppo_actors.envs.missions import mission_leaves, needs_mission
from oppo_actors.envs.observations.leaves import Leaf, is_one_screen, leaves_of
from oppo_actors.envs.observations.operations import ArgMax
from oppo_actors.settings import Pictures
from oppo_actors.sources import describe_error


class ObservationChoices:
    """The leaves of an environment's observations, found once, so that `pictures` can change with no environment."""

    def __init__(self, env: gymnasium.Env, label: str) -> None:
        """`label` is the environment's name in messages. A MiniGrid task may be reset."""
        self._label = label
        self._is_minigrid = is_minigrid(env)
        all_leaves = list(leaves_of(env.observation_space))
        self._names_by_path = {leaf.path: leaf.name for leaf in all_leaves}
        self._native = native_leaves(env) if self._is_minigrid else all_leaves
        if not self._native:
            raise ValueError(f"{label} has observations {env.observation_space}, which hold nothing")
        self._missions = mission_leaves(env) if self._is_minigrid else []
        self.has_mission = bool(self._missions)
        try:
            self._decoded = decoded_leaves(env) if self._is_minigrid else self._native
            self.needs_mission = needs_mission(env, self._missions)
        except Exception as error:
            raise ValueError(f"cannot reset {label}: {describe_error(error)}") from error

        self._layout_before_flattening: tuple[ObservationPart, ...] | None = None
        if isinstance(env, gymnasium.wrappers.FlattenObservation):
            inner_leaves = leaves_of(env.env.observation_space)
            self._layout_before_flattening = tuple(leaf.as_vector().part() for leaf in inner_leaves)

    def usual_pictures(self, has_own_network: bool, missions: bool) -> Pictures | None:
        """Return the default of `pictures`, or None if the observations hold no picture.

        The default keeps the colours and lets the agent see motion. `has_own_network` is whether the user wrote the
        network, and `missions` whether the agent reads any mission.
        """
        if not any(leaf.is_picture for leaf in self._native + self._decoded):
            return None
        has_one_hot_planes = any(isinstance(step, ArgMax) for leaf in self._decoded for step in leaf.decoding)
        if has_one_hot_planes and has_own_network:  # The network was written for the planes, and not for symbols.
            return "unscaled"
        if self._decoded != self._native:
            return "symbols"
        if not is_one_screen(self.leaves("native", missions)):
            return "native"
        channels = self._native[0].picture_shape[0]
        return "grey" if channels == 1 else "stacked"

    def leaves(self, pictures: Pictures | None, missions: bool) -> list[Leaf]:
        """Return the leaves that the agent sees."""
        if pictures == "symbols" and not self._is_minigrid:
            raise ValueError(f"pictures cannot be symbols: that is for MiniGrid's tasks, and {self._label} is none")
        leaves = self._decoded if pictures == "symbols" else self._native
        return leaves + self._missions if missions else leaves

    def left_out(self, seen: list[Leaf]) -> list[str]:
        """Return the names of the leaves besides those that the agent sees, such as MiniGrid's compass."""
        seen_paths = {leaf.path for leaf in seen}
        return [name for path, name in self._names_by_path.items() if path not in seen_paths]

    def entry_names(self, layout: tuple[ObservationPart, ...]) -> list[str]:
        """Return the name and the shape of each entry, if observations with this layout have several.

        If the outermost wrapper flattens the observations, the entries are those that it joined.
        """
        parts = layout if self._layout_before_flattening is None else self._layout_before_flattening
        return [f"{part.name} {list(part.shape)}" for part in parts] if len(parts) > 1 else []

"""Action spaces: all that the rest of the product needs to know about the form of an action.

Agents count each choice from 0, and give real numbers in the environment's units, unclipped. Those actions are stored
and scored. Only an environment gets them as `to_env` returns them.

Settings are checked without torch, so the methods that need it import it themselves.
"""

from gymnasium import spaces

from oppo_actors.envs.actions.base import ILLEGAL_VALUE, ActionSpace
from oppo_actors.envs.actions.box import BoxActions
from oppo_actors.envs.actions.discrete import DiscreteActions, MultiBinaryActions, MultiDiscreteActions

__all__ = [
    "ILLEGAL_VALUE",
    "ActionSpace",
    "BoxActions",
    "DiscreteActions",
    "MultiBinaryActions",
    "MultiDiscreteActions",
    "action_space_of",
]


def action_space_of(space: spaces.Space) -> ActionSpace:
    """Return the actions of a Gymnasium space. A `ValueError` has the words that follow the space in a message."""
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(int(space.n), int(space.start))
    if space.shape is not None and 0 in space.shape:
        raise ValueError("which hold nothing")
    if isinstance(space, spaces.Box):
        return BoxActions(space)
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscreteActions(space)
    if isinstance(space, spaces.MultiBinary):
        return MultiBinaryActions(space)
    raise ValueError(
        "and only Discrete, MultiDiscrete, MultiBinary and Box actions are supported. A gymnasium.ActionWrapper in "
        "env_wrappers can offer one of those in their place"
    )

"""Trying a user's function of cells on a short random play, before a search starts."""

import copy
import itertools
from contextlib import closing

import numpy as np

from oppo_actors.envs.factory import EnvFactory
from oppo_actors.errors import BrokenRule
from oppo_actors.search.cells.function import FunctionCells
from oppo_actors.search.rollouts import held_actions

CHECKED_STEPS = 100


def check_function_cells(cells: FunctionCells, envs: EnvFactory, label: str) -> None:
    """Raise `BrokenRule` if a state's cell depends on the calls before, which differ from one actor to the next."""
    rng = np.random.default_rng(0)
    with closing(envs.make_batch([0])) as batch:
        (frame,) = batch.begin([0], rng)
        states = [(frame, copy.deepcopy(batch.last_info(0)))]
        for action in itertools.islice(held_actions(batch, 0.5, rng), CHECKED_STEPS):
            outcome = batch.advance(action, rng)
            if outcome.terminated[0] or outcome.truncated[0]:
                break
            states.append((outcome.frames[0].copy(), copy.deepcopy(batch.last_info(0))))

    forwards = [cells.of_inputs(*copy.deepcopy(state)) for state in states]
    backwards = [cells.of_inputs(*copy.deepcopy(state)) for state in reversed(states)]
    if forwards != backwards[::-1]:
        raise BrokenRule(
            f"{label} gave two different cells for one state. It must keep nothing between calls and draw no random "
            "numbers, since the search jumps from state to state"
        )
    if forwards[0] is None:
        raise BrokenRule(f"{label} returned None at a reset, which marks a dead end. Does it lack a return statement?")

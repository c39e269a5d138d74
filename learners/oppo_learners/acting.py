"""Builds a learner, and turns the copy that an actor holds into a `Policy`."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from torch import nn

from oppo_actors.arguments import bind_arguments
from oppo_actors.arrays import Arrays
from oppo_actors.bonuses.state import is_user_defined
from oppo_actors.errors import BrokenRule
from oppo_actors.rollout.policy import Policy, PolicyInputs, PolicyOutput
from oppo_actors.sources import describe_error
from oppo_learners.encoders.agent_network import as_agent_network
from oppo_learners.learner import Learner
from oppo_learners.optim.blame import located
from oppo_learners.own_state.acting_guard import ActingGuard
from oppo_learners.own_state.reads import names_used
from oppo_learners.parts import LearnerParts
from oppo_learners.training import LearnerTraining, as_array


def construct(cls: type[Learner[Any]], parts: LearnerParts[Any], algo_kwargs: Mapping[str, Any]) -> Learner[Any]:
    """Call the learner's constructor with `algo_kwargs`. The result can act, but has no optimiser yet."""
    arguments = bind_arguments(cls, algo_kwargs, "algo_kwargs", skip=1)
    learner = cls.__new__(cls)
    is_users = is_user_defined(cls) and not cls.__module__.startswith("oppo_dist.")
    learner._training = LearnerTraining(parts, is_users)
    learner.env = parts.env
    try:
        learner.__init__(parts.env, **arguments)  # type: ignore[misc]
    except ValueError as error:  # The command line shows such an error without its traceback.
        if not is_users:
            raise
        raise BrokenRule(f"{cls.__name__} cannot be built: {describe_error(error)}") from error
    if not isinstance(vars(learner).get("network"), nn.Module):
        raise BrokenRule(
            f"the constructor of {cls.__name__} must call super().__init__(env), and a whole new learner's must then "
            "set self.network to a torch module"
        )
    if is_users and not learner._training.follows_network_settings:
        _refuse_network_settings(cls, parts)
    if (
        is_users
        and getattr(parts.experiment, "rnn", "none") != "none"
        and as_agent_network(learner.network).core is None
    ):
        raise BrokenRule(f"rnn would be ignored, because {cls.__name__}'s network does not call add_core")
    return learner


def _refuse_network_settings(cls: type, parts: LearnerParts[Any]) -> None:
    """Refuse what only `build_encoder` would apply, for a learner that builds its whole network by itself."""
    asked = {
        "network": parts.network_source is not None,
        "normalize_observations": parts.experiment.normalize_observations,
    }
    for key, is_asked in asked.items():
        if is_asked:
            raise BrokenRule(f"{key} would be ignored, because {cls.__name__} does not call self.build_encoder")


def policy_of(learner: Learner[Any]) -> Policy:
    """Return the policy that a constructed learner acts with."""
    inner = learner._inner_policy
    cls = type(learner)
    if inner is not None and inner.network is not learner.network:
        raise BrokenRule(f"{cls.__name__} replaces self.network, but would act with the old one; change it in place")
    if inner is not None and cls.act is Learner.act and cls.initial_memory is Learner.initial_memory:
        return inner
    if inner is None and cls.act is Learner.act:
        raise BrokenRule(f"{cls.__name__} must define act")
    return LearnerPolicy(learner)


class LearnerPolicy(Policy):
    """Acts by a learner's `act`, and checks what that returns."""

    def __init__(self, learner: Learner[Any]) -> None:
        self.learner = learner
        self.network = learner.network
        self._actions = learner._training.parts.env.actions
        self._names_in_act = names_used(type(learner), "act")
        self._guard = ActingGuard(learner) if learner._training.is_users_learner else None

    @property
    def is_recurrent(self) -> bool:
        reads_history = not self._names_in_act.isdisjoint(("episode_step", "last_action", "last_reward"))
        return self.learner.evaluates_with_memory and (reads_history or super().is_recurrent)

    @property
    def reads_rewards(self) -> bool:
        """Whether an evaluation must give it `inputs.last_reward`."""
        return self.learner.evaluates_with_memory and "last_reward" in self._names_in_act

    def initial_memory(self) -> Arrays:
        return {name: as_array(value) for name, value in self.learner.initial_memory().items()}

    def act(self, inputs: PolicyInputs, rng: np.random.Generator) -> PolicyOutput:
        learner = self.learner
        learner.is_greedy = self.is_greedy
        learner.records_log_probs = self.records_log_probs
        with nullcontext() if self._guard is None else self._guard.step():
            result = learner.act(inputs, rng)
        has_extras = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        actions, extras = result if has_extras else (result, {})
        output = PolicyOutput(as_array(actions), {name: as_array(value) for name, value in extras.items()})
        self._check_output(output, len(inputs.observations))
        return output

    def _check_output(self, output: PolicyOutput, rows: int) -> None:
        space = self._actions
        actions = output.actions
        if actions.shape != (rows, *space.shape):
            raise self._broken(f"an action for each environment, {[rows, *space.shape]}", list(actions.shape))
        if expected := space.problem_with(actions):
            is_of_wrong_type = space.choices and actions.dtype.kind not in "iub"
            raise self._broken(expected, actions.dtype if is_of_wrong_type else actions.tolist())
        for name, extra in output.extras.items():
            if extra.shape[:1] != (rows,) or extra.dtype.kind not in "iubf":
                raise self._broken(
                    f"the extra {name} as numbers with a row for each of the {rows} environments",
                    f"{list(extra.shape)} of {extra.dtype}",
                )

    def _broken(self, expected: str, found: object) -> BrokenRule:
        return BrokenRule(f"{located(self.learner.act)} must return {expected}, and gave {found}")

"""PPO's policy in the form in which it is exported."""

from torch import Tensor

from oppo_actors.nn.policy_graph import PolicyGraph, Port, describe_rewards
from oppo_actors.rollout.action_outputs import action_outputs
from oppo_learners.ppo.networks import ActorCritic
from oppo_learners.ppo.settings import PPOExperiment


class SampledGraph(PolicyGraph):
    """`SampledPolicy` in the form that `export` writes. The caller draws the action."""

    def __init__(self, network: ActorCritic, experiment: PPOExperiment) -> None:
        super().__init__()
        self.network = network
        self._action_outputs = action_outputs(network.actions)
        self.action_rule = self._action_outputs.rule
        rewards = describe_rewards(experiment.clip_rewards)
        values = f"Column 0 estimates the return of the {rewards}, discounted by {experiment.gamma:g}."
        if experiment.bonus.is_on:
            values += f" Column 1 estimates that of the exploration bonus, discounted by {experiment.bonus.gamma:g}."
        self.outputs = [*self._action_outputs.ports, Port("values", f"{values} Acting does not need them.")]
        if network.core is not None:
            self.add_recurrent_ports()

    def forward(
        self,
        observations: Tensor,
        state: Tensor | None = None,
        noise: Tensor | None = None,
        action_mask: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        policy, values, next_state = self.network.step(observations, state)
        if action_mask is not None:
            policy = self.network.actions.masked(policy, action_mask)
        outputs = *self._action_outputs(policy), values
        return outputs if next_state is None else (*outputs, next_state)

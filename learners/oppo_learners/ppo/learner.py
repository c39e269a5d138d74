"""PPO's learner. A bonus is a second stream of reward, with its own value head, discount and advantage."""

from operator import attrgetter

import torch
from torch import Tensor

from oppo_actors.envs.actions import BoxActions
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.errors import BrokenRule
from oppo_actors.nn.policy_graph import PolicyGraph
from oppo_actors.rollout.policy import LOG_PROBS
from oppo_learners.experience import Experience
from oppo_learners.learner import Learner
from oppo_learners.on_policy.passes import RoundValues
from oppo_learners.on_policy.trainer import RoundBatch
from oppo_learners.optim.adam import Adam
from oppo_learners.optim.blame import located
from oppo_learners.ppo.gaussian_mlp import GaussianMLPPolicy, GaussianMLPTrainer, has_fast_path, trains_only_the_mlps
from oppo_learners.ppo.graph import SampledGraph
from oppo_learners.ppo.imitation import SelfImitation
from oppo_learners.ppo.loss import LossTerms, Targets, gae, ppo_loss, with_standard_advantages
from oppo_learners.ppo.networks import BONUS_HEAD, REWARD_HEAD, ActorCritic, ActorCriticOutputs, actor_critic
from oppo_learners.ppo.policy import VALUES, SampledPolicy
from oppo_learners.ppo.rollout import PPORollout
from oppo_learners.ppo.settings import PPOExperiment

PPOBatch = RoundBatch[ActorCriticOutputs, Targets]


class PPO(Learner[PPOExperiment]):
    """Proximal policy optimization (Schulman et al. 2017). A variant overrides `advantage` or `loss`."""

    network: ActorCritic

    def __init__(self, env: EnvInfo) -> None:
        super().__init__(env)
        self.network = actor_critic(self.experiment, env, self.bf16, self.network_source)
        hardware = self._training.parts.hardware
        if has_fast_path(self.network, env.actions, hardware):
            self.act_with(GaussianMLPPolicy(self.network, env.actions, hardware))
        else:
            self.act_with(SampledPolicy(self.network, env.actions))
        self._training.built_in_modules = list(self.network.modules())
        if self.experiment.ppo.self_imitation:
            self._training.episode_capacity = self.experiment.ppo.imitation_capacity

    @property
    def num_features(self) -> int:
        """The width of `batch.features`, for a module of a subclass's own to read."""
        return self.network.policy_layer.in_features

    def policy_graph(self) -> PolicyGraph:
        return SampledGraph(self.network, self.experiment)

    def update(self, experience: Experience) -> None:
        ppo = self.experiment.ppo
        targets = self.targets(experience)
        if self._can_take_fast_path(targets):
            by_update = self._train_on_fast_path(experience, targets)
        else:
            by_update = self.train_on_round(
                experience,
                targets,
                epochs=ppo.epochs,
                minibatches=ppo.minibatches,
                shuffle=ppo.shuffle,
                adjust_targets=with_standard_advantages if ppo.normalize_advantages else None,
            )
        if "approx_kl" in by_update:  # A subclass's loss need not log it.
            self.log_standard("first_approx_kl", by_update["approx_kl"][0])
        if ppo.self_imitation:
            imitation = SelfImitation(self._training, self.network)
            imitation.store(experience)
            if experience.round == 0:
                imitation.clone_path(experience.rng)
            imitation.train(experience.rng)

    def advantage(self, rollout: PPORollout) -> Tensor:
        """Return the advantage [T, N] that the policy follows."""
        return rollout.weighted_advantage(self.experiment.ppo.reward_weight, self.experiment.bonus.beta)

    def loss(self, batch: PPOBatch) -> Tensor:
        popart = self.network.popart
        terms = ppo_loss(
            self.env.actions.distribution(batch.outputs.policy),
            self.network.in_learned_units(batch.outputs.value),
            batch.targets,
            self.experiment.ppo,
            value_scale=None if popart is None else popart.scale.float(),
        )
        for name, term in terms._asdict().items():
            if name != "loss":
                self.log_standard(name, term)
        return terms.loss

    @torch.no_grad()
    def targets(self, experience: Experience) -> Targets:
        """Return each transition's advantage and value targets. Call it once a round: it updates the values' scales."""
        network = self.network
        in_reward_units = self.round_values(experience, attrgetter("value"), experience.segment.extras[VALUES])
        values = RoundValues(*map(network.in_learned_units, in_reward_units))
        reward = experience.reward
        if network.reward_scale is not None:
            reward = network.reward_scale.update_and_divide(reward, experience.ended)
        if limit := self.experiment.ppo.reward_clip:
            reward = reward.clamp(-limit, limit)

        advantages = self._advantage_by_head(experience, reward, values)
        returns = torch.stack(advantages, dim=-1) + values.value
        value_scales = None
        if network.popart is not None:
            value_scales = network.popart.update(returns.flatten(0, 1), network.value_layer)

        has_bonus = experience.bonus is not None
        rollout = PPORollout(
            reward_value=values.value[..., REWARD_HEAD],
            reward_advantage=advantages[REWARD_HEAD],
            bonus_value=values.value[..., BONUS_HEAD] if has_bonus else None,
            undecayed_bonus_advantage=advantages[BONUS_HEAD] if has_bonus else None,
            bonus_decay=experience.bonus_decay,
            value_scales=value_scales,
            transitions=experience.transitions,
        )
        advantage = rollout.in_policy_units(self._checked_advantage(rollout))
        self._log_value_metrics(rollout, returns[..., REWARD_HEAD])
        return Targets(
            action=experience.transitions.action,
            log_prob=torch.tensor(experience.segment.extras[LOG_PROBS]).flatten(),
            advantage=advantage.flatten(),
            value=returns.flatten(0, 1),
            old_value=values.value.flatten(0, 1),
        )

    def _can_take_fast_path(self, targets: Targets) -> bool:
        """Return whether `GaussianMLPTrainer` would make the updates that `train_on_round` would."""
        training = self._training
        if not has_fast_path(self.network, self.env.actions, training.parts.hardware):
            return False
        methods = self.loss, self.train_on_round
        is_built_in = [getattr(method, "__func__", None) for method in methods] == [PPO.loss, PPO.train_on_round]
        is_alone = training.parts.world.size == 1
        if not (is_built_in and is_alone and type(targets) is Targets and isinstance(training.optimizer, Adam)):
            return False
        return trains_only_the_mlps(training.optimizer, self.network)

    def _train_on_fast_path(self, experience: Experience, targets: Targets) -> dict[str, Tensor]:
        training = self._training
        ppo = self.experiment.ppo
        assert isinstance(self.env.actions, BoxActions) and isinstance(training.optimizer, Adam)
        passes = training.passes(experience)
        rng = experience.rng if ppo.shuffle else None
        minibatches = [rows for _ in range(ppo.epochs) for rows in passes.minibatches(ppo.minibatches, rng)]
        trainer = GaussianMLPTrainer(self.network, self.env.actions, training.optimizer, ppo)
        terms = trainer.train(experience.transitions.state, targets, minibatches)
        training.log_updates(list(LossTerms._fields), terms)
        return dict(zip(LossTerms._fields, terms.unbind(1), strict=True))

    def _checked_advantage(self, rollout: PPORollout) -> Tensor:
        advantage = self.advantage(rollout)
        shape = rollout.reward_advantage.shape
        if not isinstance(advantage, Tensor) or advantage.shape != shape:
            found = list(advantage.shape) if isinstance(advantage, Tensor) else f"a {type(advantage).__name__}"
            raise BrokenRule(
                f"{located(self.advantage)} must return a tensor [T, N], here {list(shape)}, and gave {found}"
            )
        return advantage

    def _advantage_by_head(self, experience: Experience, reward: Tensor, values: RoundValues) -> list[Tensor]:
        """Return the reward's GAE advantage [T, N] and, if there is a bonus, the bonus's."""
        experiment = self.experiment
        lam = experiment.ppo.gae_lambda
        ended = torch.tensor(experience.segment.ended)
        value = values.value[..., REWARD_HEAD]
        next_value = values.next_value[..., REWARD_HEAD]
        reward_advantage = gae(reward, value, next_value, ended=ended, gamma=experiment.gamma, lam=lam)
        if experience.bonus is None:
            return [reward_advantage]

        value = values.value[..., BONUS_HEAD]
        if experiment.bonus.episodic:
            next_value = values.next_value[..., BONUS_HEAD]
        else:  # The bonus's return runs on into the next episode.
            next_value = values.next_value_across_resets[..., BONUS_HEAD]
            ended = torch.zeros_like(ended)
        bonus_advantage = gae(experience.bonus, value, next_value, ended=ended, gamma=experiment.bonus.gamma, lam=lam)
        return [reward_advantage, bonus_advantage]

    def _log_value_metrics(self, rollout: PPORollout, reward_return: Tensor) -> None:
        unexplained = rollout.reward_advantage.var(correction=0) / reward_return.var(correction=0)
        self.log_standard("explained_variance", 1 - unexplained)
        if self.network.reward_scale is not None:
            self.log_standard("reward_scale", self.network.reward_scale.scale)
        if rollout.value_scales is not None:
            for name, scale in zip(("value_scale", "bonus_value_scale"), rollout.value_scales, strict=False):
                self.log_standard(name, scale)

"""This is PPO's learner. A bonus is a second stream of reward, with its own value head, discount and advantage."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from oppo_actors.devices import upload
from oppo_actors.rollout.segment import Segment
from oppo_actors.rollout.transitions import Transitions
from oppo_actors.streams import Purpose, stream
from oppo_learners.learner import Learner, Metrics, UpdateResult
from oppo_learners.optim.batching import chunks, env_minibatches
from oppo_learners.optim.threaded_backward import backward
from oppo_learners.ppo.loss import LossTerms, Targets, gae, ppo_loss
from oppo_learners.ppo.settings import PPOExperiment


class PPOLearner(Learner[PPOExperiment]):
    def _update(self, segment: Segment, reward: Tensor, bonus: Tensor | None, round_: int) -> UpdateResult:
        transitions = self._transitions(segment)
        targets, metrics = self.targets(segment, transitions, reward, bonus)
        means = [self._step(transitions, targets, rows) for rows in self._minibatches(len(transitions), round_)]
        terms = self._world.sum(torch.stack(means))
        metrics |= dict(zip(LossTerms._fields, terms.mean(0).tolist(), strict=True))
        metrics["first_approx_kl"] = LossTerms(*terms[0]).approx_kl.item()
        return UpdateResult(len(means), metrics)

    @torch.no_grad()
    def targets(
        self, segment: Segment, transitions: Transitions, reward: Tensor, bonus: Tensor | None
    ) -> tuple[Targets, Metrics]:
        """Return the advantages and value targets of a round, flattened for the loss, and metrics about them."""
        experiment, lam, bonus_gamma = self._experiment, self._experiment.ppo.gae_lambda, self._experiment.bonus.gamma
        ended = torch.tensor(segment.ended)
        value, non_episodic, episodic = self._values(segment, transitions)

        reward_advantage = gae(reward, value[..., 0], episodic[..., 0], ended=ended, gamma=experiment.gamma, lam=lam)
        advantages, advantage = [reward_advantage], experiment.ppo.reward_weight * reward_advantage
        metrics: Metrics = {}
        if bonus is not None:
            after, ends = (episodic, ended) if experiment.bonus.episodic else (non_episodic, ended & False)
            bonus_advantage = gae(bonus, value[..., 1], after[..., 1], ended=ends, gamma=bonus_gamma, lam=lam)
            weight, metrics = self._bonus_weight(value[..., 1], bonus_advantage)
            advantage = advantage + weight * bonus_advantage  # For OPPO, this is eq. 17.
            advantages.append(bonus_advantage)

        returns = torch.stack(advantages, dim=-1) + value
        unexplained = reward_advantage.var(correction=0) / returns[..., 0].var(correction=0)
        metrics["explained_variance"] = (1 - unexplained).item()
        columns = torch.tensor(segment.log_probs), advantage, returns
        return Targets(transitions.action, *(column.flatten(0, 1).to(self._device) for column in columns)), metrics

    def _bonus_weight(self, value: Tensor, advantage: Tensor) -> tuple[float, Metrics]:
        """Return the factor on the bonus's advantage, and metrics about it. This is all that OPPO changes."""
        return self._experiment.bonus.beta, {}

    def _values(self, segment: Segment, transitions: Transitions) -> tuple[Tensor, Tensor, Tensor]:
        """Return three arrays [T, N, heads]: each state's value, and two versions of the next state's value.

        The non-episodic one runs on through resets. The episodic one is 0 after a terminal state, and the true last
        state's value after a truncation.
        """
        experiment, rows = self._experiment, np.arange(len(transitions)).reshape(segment.actions.shape)
        if experiment.policy_lag:
            parts = self._chunks(rows.ravel()[self._world.shard(rows.size)])
            own = torch.cat([self._network(transitions[part].state)[1] for part in parts])
            value = self._world.gather(own, rows.size).cpu().unflatten(0, rows.shape)
        else:
            value = torch.tensor(segment.values)
        final = self._value(torch.from_numpy(segment.final_observations()).to(self._device))
        non_episodic = torch.cat([value[1:], final[None]])

        episodic = non_episodic * torch.tensor(~segment.ended)[..., None]
        if experiment.bootstrap_truncated:
            for part in self._chunks(rows[segment.truncated]):
                episodic.flatten(0, 1)[part.cpu()] = self._value(transitions[part].next_state)
        return value, non_episodic, episodic

    def _value(self, observations: Tensor) -> Tensor:
        return self._network(observations)[1].cpu()

    def _minibatches(self, rows: int, round_: int) -> Iterator[np.ndarray]:
        experiment, ppo = self._experiment, self._experiment.ppo
        rng = stream(experiment.seed, Purpose.LEARN, round_=round_)
        for _ in range(ppo.epochs):
            if ppo.shuffle:
                yield from np.split(rng.permutation(rows), ppo.minibatches)
            else:
                yield from env_minibatches(rows, experiment.num_envs, ppo.minibatches)

    def _step(self, transitions: Transitions, targets: Targets, minibatch: np.ndarray) -> Tensor:
        """Make one update, summing its gradient over chunks. Return this learner's part of each loss term's mean."""
        if self._experiment.ppo.normalize_advantages:
            deviation, mean = torch.std_mean(targets.advantage[upload(minibatch, self._device)], correction=0)
            targets = targets._replace(advantage=(targets.advantage - mean) / (deviation + 1e-8))

        def losses(shard: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
            for rows in self._chunks(shard):
                logits, values = self._network(transitions[rows].state)
                terms = ppo_loss(logits, values, Targets(*(column[rows] for column in targets)), self._experiment.ppo)
                yield terms.loss.sum() / len(minibatch), torch.stack(terms).detach().sum(1)

        num_threads = self._hardware.threads if self._device.type == "cpu" and self._env.has_images else 1
        own_rows = minibatch[self._world.shard(len(minibatch))]
        sums = backward(losses, own_rows, list(self._network.parameters()), num_threads)
        self._optimizer.step()
        return sums / len(minibatch)

    def _chunks(self, rows: np.ndarray) -> Iterator[Tensor]:
        return chunks(rows, self._device, images=self._env.has_images)

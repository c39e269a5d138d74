"""The learner of PPO, PPO with a bonus and OPPO, which differ only in how they weigh the bonus's advantage."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from oppo_actors.segment import Segment
from oppo_actors.streams import Purpose, stream
from oppo_actors.transitions import Transitions
from oppo_actors.uploads import upload
from oppo_learners.batching import chunks, env_minibatches
from oppo_learners.lanes import backward
from oppo_learners.learner import Learned, Learner, Metrics
from oppo_learners.ppo.advantages import gae, optimism_weight, total_uncertainty
from oppo_learners.ppo.loss import Targets, Terms, ppo_loss


class PPOLearner(Learner):
    def _update(self, segment: Segment, reward: Tensor, bonus: Tensor | None, round_: int) -> Learned:
        transitions = self._transitions(segment)
        targets, metrics = self.targets(segment, transitions, reward, bonus)
        means = [self._step(transitions, targets, rows) for rows in self._minibatches(len(transitions), round_)]
        terms = self._team.sum(torch.stack(means))
        metrics |= dict(zip(Terms._fields, terms.mean(0).tolist(), strict=True))
        metrics["first_approx_kl"] = Terms(*terms[0]).approx_kl.item()
        return Learned(len(means), metrics)

    @torch.no_grad()
    def targets(
        self, segment: Segment, transitions: Transitions, reward: Tensor, bonus: Tensor | None
    ) -> tuple[Targets, Metrics]:
        experiment, lam = self._experiment, self._experiment.ppo.gae_lambda
        ended = torch.tensor(segment.ended)
        value, onward, within_episode = self._values(segment, transitions)

        first = gae(reward, value[..., 0], within_episode[..., 0], ended=ended, gamma=experiment.gamma, lam=lam)
        advantages, advantage = [first], experiment.ppo.reward_weight * first
        metrics: Metrics = {}
        if bonus is not None:
            next_value, cut = (within_episode, ended) if experiment.bonus.episodic else (onward, ended & False)
            second = gae(bonus, value[..., 1], next_value[..., 1], ended=cut, gamma=experiment.bonus.gamma, lam=lam)
            weight, metrics = self._bonus_weight(value[..., 1], second)
            advantages.append(second)
            advantage = advantage + weight * second

        returns = torch.stack(advantages, dim=-1) + value
        metrics["explained_variance"] = (1 - first.var(correction=0) / returns[..., 0].var(correction=0)).item()
        flat = (
            tensor.flatten(0, 1).to(self._device) for tensor in (torch.tensor(segment.log_probs), advantage, returns)
        )
        return Targets(transitions.action, *flat), metrics

    def _bonus_weight(self, value: Tensor, advantage: Tensor) -> tuple[float, Metrics]:
        if self._experiment.algo == "ppo":
            return self._experiment.bonus.beta, {}
        oppo = self._experiment.oppo
        eta2 = total_uncertainty(value, advantage, reduce=oppo.eta2)
        weight = optimism_weight(eta2, beta=oppo.beta, c=oppo.c).item()
        return weight, {"eta2": eta2.item(), "eta2_clamped": float(eta2 < 0), "oppo_weight": weight}

    def _values(self, segment: Segment, transitions: Transitions) -> tuple[Tensor, Tensor, Tensor]:
        """Three arrays [T, N, heads]: the value of each state, and two of what follows it.

        One runs onward through resets. The other stays within the episode: 0 after a terminal state, and the
        true last state's value after a cut.
        """
        experiment, rows = self._experiment, np.arange(len(transitions)).reshape(segment.actions.shape)
        if experiment.policy_lag:
            parts = self._chunks(rows.ravel()[self._team.share(rows.size)])
            own = torch.cat([self._network(transitions[part].state)[1] for part in parts])
            value = self._team.gather(own, rows.size).cpu().unflatten(0, rows.shape)
        else:
            value = torch.tensor(segment.values)
        final = self._value(torch.from_numpy(segment.final_observations()).to(self._device))
        onward = torch.cat([value[1:], final[None]])

        within_episode = onward * torch.tensor(~segment.ended)[..., None]
        if experiment.bootstrap_truncated:
            for part in self._chunks(rows[segment.truncated]):
                within_episode.flatten(0, 1)[part.cpu()] = self._value(transitions[part].next_state)
        return value, onward, within_episode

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
        """One update, its gradient summed over chunks. Return this learner's part of each term's mean."""
        if self._experiment.ppo.normalize_advantages:
            deviation, mean = torch.std_mean(targets.advantage[upload(minibatch, self._device)], correction=0)
            targets = targets._replace(advantage=(targets.advantage - mean) / (deviation + 1e-8))

        def losses(share: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
            for rows in self._chunks(share):
                logits, values = self._network(transitions[rows].state)
                terms = ppo_loss(logits, values, Targets(*(column[rows] for column in targets)), self._experiment.ppo)
                yield terms.loss.sum() / len(minibatch), torch.stack(terms).detach().sum(1)

        lanes = self._hardware.threads if self._device.type == "cpu" and self._env.has_images else 1
        sums = backward(losses, minibatch[self._team.share(len(minibatch))], list(self._network.parameters()), lanes)
        self._optimizer.step()
        return sums / len(minibatch)

    def _chunks(self, rows: np.ndarray) -> Iterator[Tensor]:
        return chunks(rows, self._device, light=not self._env.has_images)

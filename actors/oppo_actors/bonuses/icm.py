"""The `icm` bonus: the intrinsic curiosity module."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.bonuses.base import LearnedBonus, OnlineKernel
from oppo_actors.bonuses.inputs import Trunk, is_whitened, whitened
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.devices import cpu_kernels
from oppo_actors.envs.actions import DiscreteActions
from oppo_actors.envs.env_info import FRAME_SIZE, EnvInfo
from oppo_actors.fields import Share
from oppo_actors.nn.conv_stack import ConvStack
from oppo_actors.nn.layers import mixed_precision, zero_bias
from oppo_actors.nn.moments import RunningMoments
from oppo_actors.rollout.transitions import Transitions

HIDDEN = 256  # The width of the inverse and the forward model.
VECTOR_FEATURES = 64  # The width of the encoder, for any observations but Atari's frames.


def _whitens(env: EnvInfo) -> bool:
    """Return whether the observations are the real vectors of a control task, whose entries differ in scale."""
    return env.modality == "vectors" and is_whitened(env) and not isinstance(env.actions, DiscreteActions)


def _unused_settings(env: EnvInfo) -> dict[str, str]:
    unused = {"bonus.scored": "ICM scores whole transitions"}
    return unused if _whitens(env) else unused | {"bonus.warmup_steps": "icm keeps no input statistics"}


ForwardShare = Annotated[Share, Field(description="The forward model's share of the loss.")]
SPEC = BonusSpec(  # The constants are those of Taïga et al. 2020, appendix A.
    is_static=True,
    tuned={"rainbow": {"bonus.alpha": 0.005, "bonus.beta": 0.005, "bonus.scaling": "none", "bonus.clip_total": True}},
    unused_settings=_unused_settings,
)


class ICM(LearnedBonus):
    """Intrinsic curiosity module (Pathak et al. 2017).

    An encoder maps states to features. An inverse model predicts the action from the features before and after it,
    which teaches the encoder to keep what the agent can influence. A forward model predicts the features after the
    action, and its squared error is the novelty.

    The loss is (1 − α) · the inverse model's loss + α · that error / 2. As in the original code, both terms train the
    encoder.
    """

    def __init__(self, env: EnvInfo, alpha: ForwardShare = 0.2) -> None:
        super().__init__(env)
        self._alpha = alpha
        self._has_atari_frames = env.has_atari_frames
        self._reads_images = env.modality == "images"
        self._actions = env.actions
        self.moments = RunningMoments(env.frame_shape, prior_count=0) if _whitens(env) else None
        self.encoder: nn.Module
        if env.has_atari_frames:
            convs = ConvStack(
                env.stack,
                FRAME_SIZE // 2,
                [(32, 3, 2)] * 4,
                same=True,
                scale=1 / 255,
                activation=functional.elu,
                initialise=_glorot,
            )
            self.encoder = convs
            size = convs.features
        else:
            size = VECTOR_FEATURES
            trunk = Trunk(env.layout, nn.ELU)
            mlp = [nn.Linear(trunk.features, size), nn.ELU(), nn.Linear(size, size), nn.ELU()]
            self.encoder = nn.Sequential(*mlp) if env.modality == "vectors" else nn.Sequential(trunk, *mlp)
        self.inverse_model = _head(2 * size, env.actions.encoding_size)
        self.forward_model = _head(size + env.actions.encoding_size, size)

    def novelty(self, batch: Transitions) -> Tensor:
        before, after = self._features(batch)
        return self._forward_error(before, after, batch.action)

    def loss(self, batch: Transitions) -> Tensor:
        """Return the losses [N]. `_update_by_kernel` has the same formula: change both."""
        before, after = self._features(batch)
        predicted_action = self.inverse_model(torch.cat([before, after], 1))
        inverse = self._actions.prediction_loss(predicted_action, batch.action)
        return (1 - self._alpha) * inverse + self._alpha * 0.5 * self._forward_error(before, after, batch.action)

    def observe(self, batch: Transitions) -> None:
        super().observe(batch)
        if self.moments is not None:
            self.moments.update(batch.frame)

    def _keeps_statistics(self) -> bool:
        return self.moments is not None or type(self).observe is not ICM.observe

    def _features(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """Return the features of the states and those of the next states. Only the encoder of images may use bf16."""
        states = self._encoder_input(torch.cat([batch.state, batch.next_state]))
        with mixed_precision(states, self.bf16 and self._reads_images):
            features = self.encoder(states)
        before, after = features.float().chunk(2)
        return before, after

    def _encoder_input(self, states: Tensor) -> Tensor:
        """Return the states as floats. Atari's frames are halved to 42 x 42, as in the paper."""
        if self.moments is not None:
            return whitened(states.float(), self.moments)
        return functional.avg_pool2d(states.float(), 2) if self._has_atari_frames else states.float()

    def _forward_error(self, before: Tensor, after: Tensor, action: Tensor) -> Tensor:
        predicted = self.forward_model(torch.cat([before, self._actions.encode(action)], 1))
        return (predicted - after).square().sum(1)

    def _online_kernel(self) -> OnlineKernel | None:
        # A subclass may compute anything else, and another action space has another loss for the inverse model.
        kernel_has_same_loss = type(self) is ICM and type(self._actions) is DiscreteActions
        return self._update_by_kernel if kernel_has_same_loss and self._has_atari_frames else None

    def _update_by_kernel(self, batch: Transitions, optimizer: torch.optim.Adam) -> Tensor:
        """Score and learn each transition in turn, with `loss` and its gradient written out in NumPy."""
        pairs = torch.stack([self._encoder_input(batch.state), self._encoder_input(batch.next_state)], 1)
        images = pairs.permute(0, 1, 3, 4, 2).numpy()  # [N, 2, H, W, C]
        one_hot_actions = self._actions.encode(batch.action).float().numpy()
        alpha = self._alpha

        kernels = cpu_kernels()
        encoder = kernels.OneSampleConvs(self.encoder, kernels.ELU, optimizer)
        inverse_model = kernels.OneSampleMLP(self.inverse_model, optimizer)
        forward_model = kernels.OneSampleMLP(self.forward_model, optimizer)
        errors = np.empty(len(batch), np.float32)
        for row, adam in enumerate(kernels.begin_adam_steps(optimizer, len(batch))):
            action = one_hot_actions[row]
            features = encoder.forward(images[row])
            before, after = features
            difference = forward_model.forward(np.concatenate([before, action])) - after
            errors[row] = np.square(difference).sum()

            # The gradient of a cross-entropy is the softmax minus the one-hot truth.
            logits = inverse_model.forward(features.ravel())
            exps = np.exp(logits - logits.max())
            features_grad = inverse_model.learn((1 - alpha) * (exps / exps.sum() - action), adam)

            # The gradient of α · error / 2 is α · difference for the prediction, and its negative for `after`.
            size = len(before)
            features_grad[:size] += forward_model.learn(alpha * difference, adam)[:size]
            features_grad[size:] -= alpha * difference
            encoder.learn(features_grad, adam)
        encoder.write_back()
        return torch.from_numpy(errors)


def _glorot(layer: nn.Conv2d) -> nn.Conv2d:
    """Give the layer Glorot-uniform weights, and zero its bias."""
    nn.init.xavier_uniform_(layer.weight)
    return zero_bias(layer)


def _head(inputs: int, outputs: int) -> nn.Sequential:
    """Return a two-layer MLP in which each unit's weights start with norm 0.01, as in the original code."""
    first = zero_bias(nn.Linear(inputs, HIDDEN))
    second = zero_bias(nn.Linear(HIDDEN, outputs))
    for layer in (first, second):
        layer.weight.data = 0.01 * functional.normalize(torch.randn_like(layer.weight), dim=1)
    return nn.Sequential(first, nn.ReLU(), second)

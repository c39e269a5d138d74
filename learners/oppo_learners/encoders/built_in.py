"""The built-in networks, as encoders. Each picture of an observation gets convolutions of its own."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from oppo_actors.envs.env_info import NUM_TOKENS, EnvInfo, ObservationPart
from oppo_actors.nn.conv_stack import NATURE_CONVS, ConvStack
from oppo_actors.nn.impala import ImpalaConvs
from oppo_actors.nn.layers import Dense, orthogonal
from oppo_actors.nn.pictures import GRID_CONVS, PictureConvs
from oppo_actors.nn.repeats import once_per_grid
from oppo_actors.nn.sentences import SENTENCE_WIDTH, FiLM, SentenceEncoder
from oppo_learners.encoders.base import Encoder

VECTOR_WIDTH = 64
"""Vectors beside a picture pass through a dense layer of this width."""

ConvInitializer = Callable[[nn.Conv2d], nn.Conv2d]


class MLP(Encoder):
    """Two tanh layers."""

    def __init__(self, env: EnvInfo, width: int) -> None:
        super().__init__(env)
        self.layers = nn.Sequential(
            orthogonal(nn.Linear(env.observation_shape[0], width)),
            nn.Tanh(),
            orthogonal(nn.Linear(width, width)),
            nn.Tanh(),
        )

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(observations.float())


class _TextReader(nn.Module):
    """Encodes a text of `length` tokens, and has it modulate the features that each of `convs` gives."""

    def __init__(self, length: int, convs: Iterable[Any]) -> None:
        super().__init__()
        self.encoder = SentenceEncoder(length, NUM_TOKENS)
        self.films = nn.ModuleList(FiLM(layers.channels, layers.is_channels_last) for layers in convs)

    def forward(self, tokens: Tensor, pictures: list[Tensor]) -> list[Tensor]:
        """Return each picture's modulated features, followed by the text's own."""
        text = self.encoder(tokens)
        return [*(film(features, text) for film, features in zip(self.films, pictures, strict=True)), text]


class _Convolutional(Encoder):
    """Encodes each part of an observation, and joins their features in one dense layer of `width` units.

    A text, such as a mission, also modulates the features of each picture.
    """

    width: ClassVar[int]

    def __init__(self, env: EnvInfo) -> None:
        super().__init__(env)
        self._env = env
        self.convs = nn.ModuleList()
        features = 0
        for part in env.layout:
            if part.is_picture:
                layers, size = self._picture_layers(part)
                self.convs.append(layers)
                features += size
        vector_size = sum(part.shape[0] for part in env.layout if part.is_vector)
        self.vectors: nn.Module | None = None
        if vector_size:
            self.vectors = nn.Sequential(orthogonal(nn.Linear(vector_size, VECTOR_WIDTH)), nn.ReLU())
            features += VECTOR_WIDTH
        self.text: _TextReader | None = None
        if text_size := sum(part.shape[0] for part in env.layout if part.is_text):
            self.text = _TextReader(text_size, self.convs)
            features += SENTENCE_WIDTH
        self.hidden = orthogonal(Dense(features, self.width))

    @abstractmethod
    def _picture_layers(self, part: ObservationPart) -> tuple[nn.Module, int]:
        """Return the layers for one picture, and their number of features."""

    def forward(self, observations: Tensor) -> Tensor:
        entries = list(zip(self._env.layout, self._env.split(observations).values(), strict=True))
        pictures = [values for part, values in entries if part.is_picture]
        features = [layers(picture) for layers, picture in zip(self.convs, pictures, strict=True)]
        if self.text is not None:
            features = self.text(torch.cat([values for part, values in entries if part.is_text], 1), features)
        if self.vectors is not None:
            features.append(self.vectors(torch.cat([values for part, values in entries if part.is_vector], 1)))
        joined = torch.cat(features, 1) if len(features) > 1 else features[0]
        return self.hidden(joined).relu_()


class Grid(_Convolutional):
    """Three 2x2 convolutions, for a small picture or for one-hot planes of a grid's symbols."""

    width = 128

    def forward(self, observations: Tensor) -> Tensor:
        return once_per_grid(super().forward, observations)

    def _picture_layers(self, part: ObservationPart) -> tuple[nn.Module, int]:
        convs = PictureConvs(part.shape, GRID_CONVS, part.scale, part.symbols)
        return convs, convs.features


class Nature(_Convolutional):
    """The convolutions of the Nature DQN (Mnih et al. 2015), which give 3,136 features on Atari."""

    width = 512
    conv_shapes: ClassVar[tuple[tuple[int, int, int], ...]] = NATURE_CONVS
    same_padding: ClassVar[bool] = False

    @classmethod
    def atari_trunk(cls, env: EnvInfo, initialise: ConvInitializer) -> ConvStack:
        """Return the convolutions for stacks of Atari's uint8 frames, in the form that the CPU kernels speed up."""
        stack, side, _ = env.observation_shape
        return ConvStack(stack, side, cls.conv_shapes, same=cls.same_padding, scale=1 / 255, initialise=initialise)

    def _picture_layers(self, part: ObservationPart) -> tuple[nn.Module, int]:
        if self._env.has_atari_frames:
            trunk = self.atari_trunk(self._env, orthogonal)
            return trunk, trunk.features
        is_large = part.is_image or self._env.stack > 1
        convs = PictureConvs(part.shape, self.conv_shapes if is_large else GRID_CONVS, part.scale, part.symbols)
        return convs, convs.features


class Dopamine(Nature):
    """The Nature convolutions with TensorFlow's SAME padding, as in Dopamine. They give 7,744 features on Atari."""

    same_padding = True


class RNDNetwork(Nature):
    """The convolutions of the policy in RND's code (Burda et al. 2018), which give 2,304 features on Atari."""

    width = 256
    conv_shapes = ((32, 8, 4), (64, 4, 2), (64, 4, 1))


class Impala(_Convolutional):
    """The ResNet of Espeholt et al. 2018."""

    width = 256

    def _picture_layers(self, part: ObservationPart) -> tuple[nn.Module, int]:
        convs = ImpalaConvs(part.shape, part.scale, part.symbols)
        return convs, convs.features

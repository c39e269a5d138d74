"""Layers that read a sentence, such as a mission, and let it steer what a network sees in a picture."""

import torch
from torch import Tensor, nn

from oppo_actors.nn.layers import orthogonal
from oppo_actors.nn.repeats import once_per_grid

SENTENCE_WIDTH = 32


class SentenceEncoder(nn.Module):
    """Maps tokens [N, length] to [N, SENTENCE_WIDTH], by a sum of their embeddings that depends on their order.

    Each embedding is first multiplied by a vector for its position, as in Sukhbaatar et al. 2015, but a learned one.
    BabyAI's own agent has a GRU, which would take a small product for each word at every step.
    """

    def __init__(self, length: int, num_tokens: int) -> None:
        super().__init__()
        self.embeddings = nn.Embedding(num_tokens, SENTENCE_WIDTH, padding_idx=0)
        # With a mean of 1, a word begins with much the same meaning wherever it stands.
        self.positions = nn.Parameter(1 + 0.5 * torch.randn(length, SENTENCE_WIDTH))
        self.norm = nn.LayerNorm(SENTENCE_WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        return once_per_grid(self._encode, tokens)  # A batch has few different sentences.

    def _encode(self, tokens: Tensor) -> Tensor:
        return self.norm((self.embeddings(tokens.long()) * self.positions).sum(1))


class FiLM(nn.Module):
    """Scales and shifts each channel of a picture's features by amounts that a sentence sets (Perez et al. 2018).

    So "red" can turn up the channels that see red, at every place at once.
    """

    def __init__(self, channels: int, is_channels_last: bool) -> None:
        super().__init__()
        self.amounts = orthogonal(nn.Linear(SENTENCE_WIDTH, 2 * channels), 0.5)
        self._shape = (-1, channels) if is_channels_last else (channels, -1)

    def forward(self, features: Tensor, sentence: Tensor) -> Tensor:
        """`features` are flat, [N, places × channels], and so is the result."""
        gain, shift = (amount.unflatten(1, self._shape) for amount in self.amounts(sentence).chunk(2, 1))
        return (features.unflatten(1, self._shape) * (1 + gain) + shift).relu().flatten(1)

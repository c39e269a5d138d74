"""Sentences, such as MiniGrid's missions, as tokens that fit in a frame.

There is no vocabulary: a word's tokens come from its hash. So any words can be read, a word is the same on every task
and in every process, and a policy can move to another task.
"""

import re
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import spaces

from oppo_actors.envs.env_info import NUM_TOKENS
from oppo_actors.envs.observations.operations import Description, Operation, Unreadable, description

MAX_WORDS = 80  # BabyAI's longest missions have 72.
TOKENS_PER_WORD = 2
"""One token would often be the same for two words. Two are, for one pair of words in 65,000."""
_WORD = r"\w+|[^\w\s]"  # A punctuation mark counts as a word.
_CODES = NUM_TOKENS - 1  # Token 0 is the padding.


class Sentence(spaces.Space[str]):
    """The space of all texts. MiniGrid's `MissionSpace` is slow to check, and many tasks declare less than they say."""

    @property
    def is_np_flattenable(self) -> bool:
        return True

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __repr__(self) -> str:
        return "of texts"


@dataclass(frozen=True)
class Tokenize(Operation):
    """Turn a sentence into uint8 tokens, padded with zeros. It raises `Unreadable` if the sentence is too long."""

    size = MAX_WORDS * TOKENS_PER_WORD

    def __call__(self, x: str) -> np.ndarray:
        return _tokens(x)

    def describe(self) -> Description:
        text = (
            f"Split it into words with re.findall(r'{_WORD}', x). With h = zlib.crc32(word.encode()), each word gives "
            f"the two tokens 1 + h % {_CODES} and 1 + h // {_CODES} % {_CODES}. Add zeros up to {self.size} tokens."
        )
        return description("tokenize", text, pattern=_WORD, codes=_CODES, size=self.size)


@lru_cache(maxsize=1024)  # A mission stays the same for a whole episode.
def _tokens(sentence: str) -> np.ndarray:
    words = re.findall(_WORD, sentence)
    if len(words) > MAX_WORDS:
        raise Unreadable(f"of {len(words)} words and punctuation marks, and a mission may have {MAX_WORDS}")
    tokens = np.zeros((MAX_WORDS, TOKENS_PER_WORD), np.uint8)
    for index, word in enumerate(words):
        hashed = zlib.crc32(word.encode())
        tokens[index] = 1 + hashed % _CODES, 1 + hashed // _CODES % _CODES
    tokens.flags.writeable = False
    return tokens.ravel()

"""The base class and the field types for settings. Every group of settings is a pydantic model built from them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_WHOLE = re.compile(r"([+-]?\d{1,30}(?:\.\d{0,30})?(?:e[+-]?\d{1,2})?) ?([kmb]?)")
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3}){2,}")  # One comma alone may be a decimal comma.
_DOTTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")  # 10.000 is ten thousand in some countries, and ten in others.


def parse_whole(value: Any) -> int:
    """Read `10M`, `1e7`, `10_000_000`, `2.5k` or `1B` exactly."""
    text = str(value).strip().lower().replace("_", "")
    if _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    match = _WHOLE.fullmatch(text)
    number = Decimal(match[1]) * _SUFFIXES[match[2]] if match else None
    if number is None or number != number.to_integral_value() or _DOTTED_THOUSANDS.fullmatch(text):
        raise ValueError("should be a whole number, such as 128, 10M, 1e7, 10_000_000 or 1B")
    return int(number)


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def listed_names(value: Any) -> Any:
    """Accept one name, several with commas between them, or nothing, in place of a list."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip().lower() not in ("", "none", "null")]
    if isinstance(value, Mapping):  # One name with its arguments.
        return [value]
    return [] if value is None else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Flat = dict[str, Any]
"""Settings as one mapping from dotted keys, such as `bonus.beta`, to their values."""

AnyCase = BeforeValidator(_lower)
Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(parse_whole)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(parse_whole)]
Real = Annotated[float, BeforeValidator(_refuse_bool)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]  # A fraction or a probability.


@dataclass(frozen=True)
class FileText:
    """The mark of a setting whose value is a text of several lines, which a user may also give as a file's path."""

    alphabet: str
    """A single line that has only these characters is the text itself, and not a path."""


class Settings(BaseModel):
    """A group of settings, which is immutable and refuses unknown keys, infinities and NaN.

    The docstring under each field, with the value's unit, is what the manual and `oppo-dist list` say of that key.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

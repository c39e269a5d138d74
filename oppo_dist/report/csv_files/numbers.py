"""Reading a file's numbers as spreadsheets write them.

They may have a decimal point or comma, and thousands marks or none. `1,500` and `1.500` then have two readings each,
and the file's other numbers must show which mark is the decimal one.
"""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from oppo_dist.report.csv_files.text import TextColumn

_NO_NUMBER = {"", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "\N{EN DASH}", "\N{EM DASH}"}
_SUFFIX_EXPONENTS = {"": 0, "k": 3, "m": 6, "b": 9}
_LARGEST_NUMBER = Decimal("1e38")  # A reward is a float32, and sums of squares must not overflow.

_NUMBER_BY_DECIMAL_MARK = {
    decimal: re.compile(
        rf"(?P<sign>[-+]?)(?=[{decimal}]?\d)"
        rf"(?P<whole>\d{{0,40}}|[1-9]\d{{0,2}}(?P<mark>[{thousands}_'\u2019\s])\d{{3}}(?:(?P=mark)\d{{3}})*)"
        rf"(?:[{decimal}](?P<fraction>\d{{0,40}}))?"
        r"(?(mark)|(?:e(?P<exponent>[-+]?\d{1,3}))?)"  # Nobody groups thousands before an exponent, as in 1.500e6.
        r"\s?(?P<suffix>[kmb]?)"
    )
    for decimal, thousands in ((".", ","), (",", "."))
}
_PLAIN_FRACTION = re.compile(r"-?\d{1,30}([.,])(?:\d\d?|\d{4,30})")
"""A number whose one mark can only be the decimal one. Most scores are such, and skip the slower patterns."""


def read_numbers(whole: Sequence[TextColumn], fractional: Sequence[TextColumn], separator: str) -> list[list[Any]]:
    """Return the values of the `whole` columns, and then of the others, in which a missing number is None."""
    columns = [*((column, True) for column in whole), *((column, False) for column in fractional)]
    values: dict[tuple[str, bool], float] = {}  # By a text, and by whether it must be whole. Each is read once.
    evidence: dict[str, str] = {}  # For each decimal mark that the file uses, a number that shows it.
    ambiguous = []
    for column, is_whole in columns:
        for text in dict.fromkeys(column.texts):
            if not is_whole and text.lower() in _NO_NUMBER:
                continue
            readings = _readings(column, text, is_whole)
            mark, values[text, is_whole] = next(iter(readings.items()))
            if len(readings) == 1 and not text[-1].isalpha():  # A number like 1.5M was typed, so it shows nothing.
                evidence.setdefault(mark, text)
            elif len(set(readings.values())) > 1:
                ambiguous.append((column, is_whole, text, readings))

    for column, is_whole, text, readings in ambiguous:
        if len(evidence) == 1:
            values[text, is_whole] = readings[next(iter(evidence))]
        elif not evidence and separator == "," and not is_whole and "." in text:
            values[text, is_whole] = readings["."]  # Commas between the fields go with a decimal point.
        else:
            small, large = (f"{Decimal(str(value)).normalize():f}" for value in sorted(readings.values()))
            both = " and ".join(map(repr, evidence.values()))
            raise column.refusal(
                text,
                f"{column.name} {text[:40]!r} could be {small} or {large}, and the file does not settle it: "
                f"{f'it has both {both}' if evidence else 'no other number shows which'}. "
                "Save the numbers without thousands separators, and with a number of decimals other than three",
            )
    return [[values.get((text, is_whole)) for text in column.texts] for column, is_whole in columns]


def _readings(column: TextColumn, text: str, is_whole: bool) -> dict[str, float]:
    """Return a text's value under each decimal mark that makes it a valid number of its column. Refuse it if none."""
    if not is_whole and (plain := _PLAIN_FRACTION.fullmatch(text)):
        return {plain[1]: float(text.replace(",", "."))}
    readings = {}
    for decimal_mark, pattern in _NUMBER_BY_DECIMAL_MARK.items():
        if match := pattern.fullmatch(text.lower().replace("−", "-")):
            digits = match["whole"].replace(match["mark"] or "", "")
            exponent = int(match["exponent"] or 0) + _SUFFIX_EXPONENTS[match["suffix"]]
            value = Decimal(f"{match['sign']}0{digits}.{match['fraction'] or 0}e{exponent}")
            if abs(value) < _LARGEST_NUMBER and (not is_whole or value == value.to_integral_value()):
                readings[decimal_mark] = int(value) if is_whole else float(value)
    if not readings or (is_whole and not all(0 <= value < 2**64 for value in readings.values())):
        expected = "a whole number from 0 up" if is_whole else "a finite number"
        raise column.refusal(text, f"{column.name} {text[:40]!r} is not {expected}")
    return readings

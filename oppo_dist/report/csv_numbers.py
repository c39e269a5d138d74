"""Numbers are read as spreadsheets write them, with a decimal point or comma and with or without thousands marks.

`1,500` and `1.500` each have two readings. The file's other numbers must show which mark is the decimal one.
"""

import re
from decimal import Decimal

POINT, COMMA = ".", ","
_SUFFIXES = {"": 0, "k": 3, "m": 6, "b": 9}
_LARGEST = Decimal("1e38")  # A reward is a float32, and sums of squares must not overflow.


PLAIN_FRACTION = re.compile(r"-?\d{1,30}([.,])(?:\d\d?|\d{4,30})")
"""Most scores are such a number, whose mark can only be the decimal one. It needs none of the slower patterns."""


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<mark>[{thousands}_'\u2019\s])\d{{3}}(?:(?P=mark)\d{{3}})*"
    # Nobody groups thousands before an exponent, so 1.500e6 has one reading.
    return re.compile(
        rf"(?P<sign>[-+]?)(?=[{decimal}]?\d)(?P<whole>\d{{0,40}}|{grouped})(?:[{decimal}](?P<fraction>\d{{0,40}}))?"
        rf"(?(mark)|(?:e(?P<exponent>[-+]?\d{{1,3}}))?)\s?(?P<suffix>[kmb]?)"
    )


_PATTERNS = {POINT: _pattern(POINT, COMMA), COMMA: _pattern(COMMA, POINT)}


def readings(text: str, *, whole: bool) -> dict[str, Decimal]:
    """Return the value of `text` under each decimal mark that makes it a number, or a whole number if `whole`."""
    text, values = text.lower().replace("−", "-"), {}
    for mark, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(text):
            digits = match["whole"].replace(match["mark"], "") if match["mark"] else match["whole"]
            exponent = int(match["exponent"] or 0) + _SUFFIXES[match["suffix"]]
            value = Decimal(f"{match['sign']}0{digits}.{match['fraction'] or 0}e{exponent}")
            if abs(value) < _LARGEST and (not whole or value == value.to_integral_value()):
                values[mark] = value
    return values


def shows_decimal_mark(text: str, values: dict[str, Decimal]) -> bool:
    """Return whether a number shows the file's decimal mark. One such as `1.5M` was typed, so it does not."""
    return len(values) == 1 and not text[-1].isalpha()

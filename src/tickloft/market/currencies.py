"""Currency codes, their minor units, and the names under which exchange rates are stored."""

from __future__ import annotations

import re

from tickloft.errors import UsageError

# Case matters in these: GBp is pence, and GBP is pounds.
_MINOR_BY_CASE = {"GBp": "GBP", "ZAc": "ZAR", "ILa": "ILS", "USc": "USD", "USd": "USD"}
_MINOR = {
    **{"GBX": ("GBP", 100), "ZAC": ("ZAR", 100), "ZAX": ("ZAR", 100), "ILA": ("ILS", 100)},
    **{"USX": ("USD", 100), "EUX": ("EUR", 100), "KWF": ("KWD", 1000)},
}


def checked_currency(code: object) -> str:
    if not isinstance(code, str) or not re.fullmatch(r"[A-Za-z]{3,5}", code):
        raise UsageError(f"`currency=` must be a code such as USD or GBp, not {code!r}")
    return code


def major_unit(code: str) -> tuple[str, int]:
    """The major currency of a code, and the units in one of it: ("GBP", 100) for GBp."""
    if code in _MINOR_BY_CASE:
        return _MINOR_BY_CASE[code], 100
    return _MINOR.get(code.upper(), (code.upper(), 1))


def pair_symbols(base: str, quote: str) -> list[str]:
    """How vendors spell the series that gives the price of one `base` in `quote`."""
    pair = base + quote
    names = [
        pair,
        pair.lower(),
        f"{pair}=X",
        f"C:{pair}",
        *(base + mark + quote for mark in "/_-."),
    ]
    return [*names, f"{quote}=X"] if base == "USD" else names

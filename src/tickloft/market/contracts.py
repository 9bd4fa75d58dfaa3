"""The names of option contracts, as exchanges and brokers spell them, and the stamps of chains."""

from __future__ import annotations

import re

import numpy as np
import polars as pl

from tickloft.market.calendars import Calendar, Ints
from tickloft.market.intervals import DAY_NS

# SPY240119C00470000. The root may end in a digit, so the rest is counted from the right.
_OCC = r"^(?:O:|[.-])?(?P<root>[A-Z][A-Z0-9./]*?) *(?P<day>\d{6})(?P<right>[CP])(?P<strike>\d{8})$"
# .SPY240119C470, as brokers' screens shorten it.
_SHORT = r"^[.-](?P<root>[A-Z][A-Z0-9]*?)(?P<day>\d{6})(?P<right>[CP])(?P<strike>[\d.]{1,7})$"
# BTC-1JUN21-30000-C, and the forms of other coin exchanges. 0d625 is 0.625.
_DERIBIT = (
    r"^(?P<root>[A-Z0-9_]+(?:-[A-Z_]+)?)-(?P<day>\d\d?[A-Z]{3}\d\d|\d{6})"
    r"-(?P<strike>\d+(?:[.dD]\d+)?)-(?P<right>[CP])(?:-[A-Z]+)?$"
)
# SPY_011924C470 is TD Ameritrade's, with the month first.
_AMERITRADE = r"^(?P<root>[A-Z][A-Z0-9./]*)_(?P<day>\d{6})(?P<right>[CP])(?P<strike>[\d.]{1,7})$"
# US.SPY240119C470000 is Futu's. A root outside the US keeps its market, as HK.TCH does.
_FUTU = (
    r"^(?:US\.|(?P<market>HK\.))(?P<root>[A-Z0-9.]+?)(?P<day>\d{6})(?P<right>[CP])(?P<strike>\d+)$"
)
# Futu's comes first, since the OCC's would take US. for a part of the root.
_FORMS = _FUTU, _OCC, _SHORT, _AMERITRADE, _DERIBIT
_SHORTEST_NAME = len(".F240119C9")
RIGHTS = dict.fromkeys(["c", "ce", "call", "calls"], "call")
RIGHTS |= dict.fromkeys(["p", "pe", "put", "puts"], "put")
# A row with any of these is one trade, or one update of a quote, and not its contract's state. So
# it replaces no other row of its stamp.
EVENT_MARKS = ("size", "trade_id", "sequence", "sequence_number", "publisher_id")
# Further roots under which Cboe and Nasdaq list options on an index.
INDICES = {"SPXW": "SPX", "SPXQ": "SPX", "SPXPM": "SPX", "NDXP": "NDX", "RUTW": "RUT"}
INDICES |= {"RUTQ": "RUT", "VIXW": "VIX"}


def is_contract(name: str) -> bool:
    return len(name) >= _SHORTEST_NAME and any(re.match(form, name.strip()) for form in _FORMS)


def parse_contracts(names: pl.Series) -> pl.DataFrame:
    """Each name's root, expiry, strike and right. All are null where it is no contract's."""
    names = names.cast(pl.String).alias("name")
    distinct = names.unique()
    forms = {form: distinct.str.strip_chars().str.extract_groups(form).struct for form in _FORMS}

    def part(name: str, *among: str) -> pl.Expr:
        return pl.coalesce(forms[form][name] for form in among or _FORMS)

    year_first = part("day", _AMERITRADE).str.replace("(.{4})(..)", "$2$1")
    day = year_first.fill_null(part("day"))
    strike = pl.coalesce(
        part("strike", _FUTU, _OCC) + "e-3", part("strike").str.replace("[dD]", ".")
    )
    known = distinct.to_frame().with_columns(
        root=part("market", _FUTU).fill_null("") + part("root"),
        expiry=pl.coalesce(
            day.str.to_date("%y%m%d", strict=False),
            day.str.zfill(7).str.to_date("%d%b%y", strict=False),
        ),
        strike=strike.cast(pl.Float64, strict=False),
        right=part("right").str.to_lowercase().replace(RIGHTS),
    )
    return names.to_frame().join(known, "name", "left", maintain_order="left").drop("name")


def underlyings(roots: pl.Series) -> pl.Series:
    """What each root is an option on. The OCC marks an adjusted contract with a last digit."""
    distinct = roots.drop_nulls().unique()
    plain = distinct.str.replace(r"^([A-Z]+)\d$|[_-][A-Z_]+$", "$1").replace(INDICES)
    return roots.replace_strict(distinct, plain, default=None, return_dtype=pl.String)


def stamps_of_days(days: Ints, calendar: Calendar | None) -> Ints:
    """For rows with only a date: the last microsecond both of its trading day and of it in UTC."""
    midnights = (days + 1) * DAY_NS
    return (np.minimum(midnights, calendar.day_starts(days + 1)) if calendar else midnights) - 1000

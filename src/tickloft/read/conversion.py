"""Converting the prices of bars to another currency, as they are read."""

from __future__ import annotations

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.adjust import scale
from tickloft.kernels.order import run_starts
from tickloft.kernels.resample import bar_ends
from tickloft.market.actions import price_columns
from tickloft.market.calendars import get_calendar
from tickloft.market.currencies import checked_currency
from tickloft.market.intervals import Interval
from tickloft.read.selection import Selection
from tickloft.store.exchange_rates import exchange_rates

_VENDOR_ADJUSTED = ("adj_open", "adj_high", "adj_low", "adj_close")


class Conversion:
    """Each bar is converted at the last rate that was known by its end."""

    def __init__(self, selection: Selection, interval: Interval) -> None:
        self._state, self._interval = selection.state, interval
        self._target = checked_currency(selection.currency)
        markets = self._state.instruments.frame.select("symbol", "currency", "calendar")
        if selection.symbols is not None:
            markets = markets.filter(pl.col("symbol").is_in(selection.symbols))
        self._markets = markets.group_by("currency", "calendar").agg("symbol").rows()

    def apply(self, bars: pl.DataFrame, sampled: bool) -> pl.DataFrame:
        """The bars are sorted by time."""
        if bars.is_empty():
            return bars
        rates = np.ones(len(bars))
        for currency, calendar, symbols in self._markets:
            if currency == self._target:
                continue
            rows: slice | np.ndarray = slice(None)
            times, example = bars["time"], bars["symbol"][0]
            if len(self._markets) > 1:
                if not len(rows := bars["symbol"].is_in(symbols).arg_true().to_numpy()):
                    continue
                times, example = times.gather(rows), bars["symbol"][int(rows[0])]
            if currency is None:
                raise UsageError(
                    f"{example} has no currency to convert from; give it one with "
                    f"`write_instruments`, or `tickloft describe {example} --currency CODE`"
                )
            starts = run_starts(times)  # many symbols share each stamp
            days = get_calendar(calendar) if calendar else None
            ends = bar_ends(times.gather(starts), self._interval, days).to_physical().to_numpy()
            found = exchange_rates(self._state, currency, self._target, ends, example)
            rates[rows] = found.repeat(np.diff(starts, append=len(times)))
        return scale(bars, rates, None, (*price_columns(sampled), *_VENDOR_ADJUSTED))

"""Daily bars of symbols that have both ticks and supplied intraday bars."""

from __future__ import annotations

import polars as pl

from tickloft.kernels.order import by_time
from tickloft.market.schema import ORIGIN, Origin
from tickloft.read.bars.derive import Derivation

_DAY = ["symbol", "time"]


class FullestDays(Derivation):
    """A day that was built from ticks yields to supplied bars that show trades which it lacks."""

    def _assemble(self, low: int, high: int) -> pl.DataFrame:
        bars, built = super()._assemble(low, high), self._built_days(low, high)
        columns = None if self._columns is None else [*self._columns, "close", "volume"]
        hours = "regular" if self._regular else "all"
        whole = Derivation(self._selection, self._route, self._interval, hours, columns)
        for rows in self._sources:
            if built.is_empty() or rows.shape not in self._route.beside_ticks:
                continue
            offered, unusable = whole._from_source(rows, sorted(set(built["symbol"])), low, high)
            if offered.is_empty():
                continue
            offered = self._outside(offered, self._shape, unusable)
            has_more = pl.col("volume") > pl.col("ticks_volume")
            has_more |= ~pl.col("close").is_between("ticks_low", "ticks_high")
            fuller = offered.join(built, _DAY).filter(has_more).select(offered.columns)
            if rows.shape in self._route.one_venue:
                fuller = fuller.with_columns(volume=pl.lit(None, pl.Float64))
            bars = pl.concat([bars.join(fuller, _DAY, "anti"), fuller], how="diagonal_relaxed")
            built = built.join(fuller, _DAY, "anti")
        return by_time(bars)

    def _built_days(self, low: int, high: int) -> pl.DataFrame:
        state, symbols = self._selection.state, self._selection.symbols
        table, days = state.table(self._shape.table), self._calendar
        scan = table.scan(days.day_of(low), days.day_of(high), state.instruments.keys(symbols))
        scan = scan.filter(pl.col(ORIGIN).is_in([Origin.TICKS, Origin.DISCARDED_TICKS]))
        scan = scan.select(*_DAY, pl.col("low", "high", "volume").name.prefix("ticks_"))
        return state.instruments.show_tickers(table.collect(scan))

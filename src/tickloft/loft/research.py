"""Verbs for research. All work on the rows that `bars` gives, and no feature sees the future."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, cast

import polars as pl

import tickloft
from tickloft.errors import StoreError, UsageError
from tickloft.loft.base import retried_after_prune
from tickloft.loft.reading import Adjust, Hours, Reading
from tickloft.market.bar_rules import ActivityRule, MidPrice, bar_rule
from tickloft.market.intervals import Interval
from tickloft.market.spans import Moment
from tickloft.read.bars.screening import Screen
from tickloft.read.frames import AnyFrame, Frame, Zone
from tickloft.read.selection import Selection, Symbols
from tickloft.store.lookups.own_tables import Unit, assuming_units, own_table
from tickloft.store.versions import AsOf

if TYPE_CHECKING:
    from tickloft.research.features.series_reader import BarRequest


class Research(Reading[Frame]):
    @retried_after_prune
    def features(
        self,
        features: tickloft.Features,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str = "1d",
        adjust: Adjust = "all",
        hours: Hours | None = None,
        units: Literal["own", "end"] = "own",
        table_units: Mapping[str, Unit | Literal["as filed", "restated"]] | None = None,
        index: str | None = None,
        currency: str | None = None,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """Time, symbol and a column for each feature, for the rows of `bars`.

        Bars before `start` warm the features up. A column `unfinished` marks any bar under way.
        A feature may also be a Polars expression with an alias, and a mapping names the columns.

        Args:
            features: Specs such as `sma(20)`, `rank(ret(20), by=sector)` or
                `close / earnings.eps`. A column is named after its spec, unless you name it.
            units: With "own", each value uses prices as adjusted on its own date. "end" uses the
                adjusted bars of the whole read, which suits a chart but knows later actions.
            table_units: Units for this call alone, by column, such as "money" for
                `earnings.income`. `write_table` keeps them. `statements` takes "as filed" or
                "restated".
            index: Keeps a symbol's rows only while it is a member, and ranks among members.
            currency: Converts prices first, so that returns hold the currency's move.
            others: As for `bars`.

        Example:
            >>> loft.features({"trend": "close / sma(50) - 1", "order": "rank(trend)"})
        """
        from tickloft.research.features.table import compute_features
        from tickloft.research.formulas.specs import parse_features

        chosen = _assuming(self._select(symbols, start, end, as_of, tz, currency), table_units)
        trees = parse_features(features)
        if isinstance(rule := bar_rule(interval), ActivityRule):
            from tickloft.research.features.activity_features import activity_request

            bars = activity_request(chosen, rule, adjust, hours, trees.values())
        else:
            bars = _bars_read(chosen, interval, adjust, hours)
        rows = compute_features(bars, trees, units, index)
        return self._shown(Screen(chosen, interval, hours, None).whole(rows), tz)

    @retried_after_prune
    def panel(
        self,
        column: tickloft.Feature = "close",
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str = "1d",
        adjust: Adjust | None = None,
        hours: Hours | None = None,
        fill: bool | int = False,
        table_units: Mapping[str, Unit | Literal["as filed", "restated"]] | None = None,
        index: str | None = None,
        currency: str | None = None,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """Time, then a column for each symbol in the order given, of a bar column or a feature.

        A number as `fill` carries a value over at most that many rows.

        Args:
            column: A column of the bars, such as `close`, or one feature.
            interval: Such as `5m`, `1d` or `1w`, or `5m mid` of quotes.
            adjust: By default "none" for a column, and "all" for a feature.
            fill: Carry the last value over holes, which are otherwise null.
            others: As for `features`.

        Example:
            >>> loft.panel("close", ["FAKE", "MOCK"], "2020", "2023", adjust="all")
        """
        from tickloft.research.panel import has_column, make_panel

        chosen = _assuming(self._select(symbols, start, end, as_of, tz, currency), table_units)
        bars = _bars_read(chosen, interval, adjust or "none", hours)
        if adjust is None and not has_column(bars, column):
            bars = bars._replace(adjust="all")
        order = (
            list(dict.fromkeys(symbols)) if isinstance(symbols, list) else bars.selection.symbols
        )
        return self._shown(make_panel(bars, column, order, fill, index), tz)

    @retried_after_prune
    def dataset(
        self,
        features: tickloft.Features,
        label: str | Iterable[str] = "fwd_ret(5)",
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        where: tickloft.Feature | None = None,
        interval: str = "1d",
        adjust: Adjust = "all",
        hours: Hours | None = None,
        table_units: Mapping[str, Unit | Literal["as filed", "restated"]] | None = None,
        index: str | None = None,
        currency: str | None = None,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> tickloft.Dataset[Frame]:
        """Features beside forward returns, with `.splits()`, a `.report()` and a `.backtest()`.

        A list as `label` gives a column for each.

        Args:
            label: `fwd_ret(n)` or `fwd_logret(n)` runs from a row's close over n bars, and
                `fwd_ret(open, n)` from the next open. No label reaches past the end, and that
                of a delisted symbol runs to its last price.
            where: A condition such as `close > 5`. Only the rows that meet it are kept.
            interval: Such as `5m`, `1d` or `1w`, or `5m mid` of quotes.
            others: As for `features`.

        Example:
            >>> loft.dataset("rank(ret(60))", "fwd_ret(open, 20)").report()
        """
        from tickloft.research.studies.dataset import make_dataset

        chosen = _assuming(self._select(symbols, start, end, as_of, tz, currency), table_units)
        bars = _bars_read(chosen, interval, adjust, hours)
        data = make_dataset(bars, features, label, index, where)
        return cast("tickloft.Dataset[Frame]", data.shown_by(self._converter(tz)))

    @retried_after_prune
    def forecast(
        self,
        features: tickloft.Features | None = None,
        label: str = "fwd_ret(5)",
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        folds: int = 5,
        embargo: int | None = None,
        model: Mapping[str, Any] | None = None,
        interval: str = "1d",
        adjust: Adjust = "all",
        hours: Hours | None = None,
        table_units: Mapping[str, Unit | Literal["as filed", "restated"]] | None = None,
        index: str | None = None,
        currency: str | None = None,
        as_of: AsOf | None = None,
    ) -> tickloft.Forecast[Frame]:
        """Train XGBoost on each split of `dataset`, and score it beside naive baselines.

        Needs the `ml` extra.

        Args:
            features: By default some returns, volatility, RSI and the distance from an average.
            label: `fwd_ret(n)`, `fwd_logret(n)` or `fwd_ret(open, n)`, as for `dataset`.
            folds: How many stretches of time to test on.
            embargo: Stamps left out between training and test; by default the label's n.
            model: Overrides XGBoost's parameters, and `rounds`.
            others: As for `dataset`.

        Example:
            >>> loft.forecast(["ret(5)", "rsi(14)"], "fwd_ret(5)", "FAKE").verdict
        """
        from tickloft.research.studies.dataset import make_dataset
        from tickloft.research.studies.forecast import (
            DEFAULT_FEATURES,
            require_xgboost,
            walk_forward,
        )

        require_xgboost()
        chosen = _assuming(self._select(symbols, start, end, as_of, None, currency), table_units)
        bars = _bars_read(chosen, interval, adjust, hours)
        data = make_dataset(bars, DEFAULT_FEATURES if features is None else features, label, index)
        result = walk_forward(data, folds, embargo, model)
        return cast("tickloft.Forecast[Frame]", result.shown_by(self._converter()))

    @retried_after_prune
    def around(
        self,
        table: str,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        before: int = 5,
        after: int = 20,
        benchmark: str | None = None,
        interval: str = "1d",
        hours: Hours | None = None,
        currency: str | None = None,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """Returns around each row of an own table: symbol, event_time, offset, time, ret, abnormal.

        Offset 0 is the first bar that ends after the row was known. `ret` is a bar's adjusted
        return, and `abnormal` is that less the benchmark's.

        Args:
            table: An own table, whose rows are the events. One without symbols applies to all.
            start: Keep the rows that became known from this day or instant.
            end: And up to this one. No window reaches past it.
            before, after: How many bars to give on that side of offset 0.
            benchmark: A symbol. Without it, `abnormal` is null.
            others: As for `dataset`.

        Example:
            >>> loft.write_table("earnings", "earnings.csv", known_at="announced")
            >>> loft.around("earnings", before=5, after=20, benchmark="MOCK")
        """
        from tickloft.research.studies.around import windows_around

        chosen = self._select(symbols, start, end, as_of, tz, currency)
        bars, events = _bars_read(chosen, interval, "all", hours), own_table(chosen.state, table)
        return self._shown(windows_around(bars, events, before, after, benchmark), tz)

    def plot_around(self, windows: AnyFrame) -> tickloft.Figure:
        """The mean path of the returns around events, as a Plotly figure.

        Args:
            windows: The rows of `around`, or some of them.

        Example:
            >>> loft.write_table("earnings", "earnings.csv", known_at="announced")
            >>> loft.plot_around(loft.around("earnings", benchmark="MOCK"))
        """
        from tickloft.research.studies.around import mean_path

        rows = windows.collect() if isinstance(windows, pl.LazyFrame) else windows
        return mean_path(pl.DataFrame(cast("Any", rows)))

    def store_derived(
        self, interval: str = "1d", features: Sequence[str] = (), symbols: Symbols = None
    ) -> int | None:
        """Store features as `features_<interval>` or, without any, bars as `derived_<interval>`.

        The tables are for outside tools. Gives the version made, or None if the table was current.

        Args:
            interval: Of the bars.
            features: Specs such as `sma(20)`.
            symbols: Whose rows to store; by default everybody's.

        Example:
            >>> loft.store_derived("1d", ["sma(20)", "rsi(14)"])
        """
        from tickloft.research.features.derived import store_derived

        return store_derived(self._store, interval, features, symbols)

    @retried_after_prune
    def plot(
        self,
        symbol: str,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        features: tickloft.Features | None = None,
        interval: str = "1d",
        adjust: Adjust = "all",
        hours: Hours | None = None,
        table_units: Mapping[str, Unit | Literal["as filed", "restated"]] | None = None,
        as_of: AsOf | None = None,
    ) -> tickloft.Figure:
        """Candles, volume and any features, as a Plotly figure.

        Args:
            symbol: One ticker. To compare several, plot their `panel`.
            interval: Such as `5m`, `1d` or `1w`.
            others: As for `features`.

        Example:
            >>> loft.plot("FAKE", "2023", features=["sma(50)", "rsi(14)"])
        """
        from tickloft.research.display import draw_candles
        from tickloft.research.formulas.specs import parse_features

        if bar_rule(interval):
            raise UsageError(f"candles need bars of trades by time, not {interval!r}")
        chosen = _assuming(self._select(symbol, start, end, as_of), table_units)
        bars = _bars_read(chosen, interval, adjust, hours)
        trees = {} if features is None else parse_features(features)
        return draw_candles(f"{symbol}, {bars.interval}", bars, trees)

    def _repr_html_(self) -> str | None:
        from tickloft.research.display import describe_store

        with suppress(StoreError):  # a store that is still to be written shows as text
            return describe_store(self._store.state())
        return None


def _assuming(selection: Selection, table_units: Mapping[str, Any] | None) -> Selection:
    state, units = selection.state, dict(table_units or {})
    if units.get("statements") in ("as filed", "restated"):
        from tickloft.research.joining.synced_records import assuming_statements

        state = assuming_statements(state, restated=units.pop("statements") == "restated")
    return selection._replace(state=assuming_units(state, units))


def _bars_read(selection: Selection, interval: str, adjust: str, hours: str | None) -> BarRequest:
    from tickloft.research.features.series_reader import BarRequest

    if isinstance(rule := bar_rule(interval), MidPrice):
        from tickloft.research.features.mid_prices import MidRequest

        return MidRequest(selection, rule.interval, adjust, hours)
    if rule:
        raise UsageError(
            f"this needs bars of trades by time, or of mids, not {interval!r}; pass one such as 5m"
        )
    return BarRequest(selection, Interval.parse(interval), adjust, hours)

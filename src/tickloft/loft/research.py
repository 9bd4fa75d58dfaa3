"""Verbs for research. All give the bars that `bars` gives, and none sees the future."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from tickloft.errors import StoreError, UsageError
from tickloft.loft.base import outlasting_prunes
from tickloft.loft.reading import Adjust, Hours, Reading
from tickloft.market.intervals import Interval
from tickloft.market.spans import Moment
from tickloft.read.selection import Selection, Symbols
from tickloft.store.versions import AsOf

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from tickloft.research.dataset import Dataset
    from tickloft.research.events import Events
    from tickloft.research.forecast import Forecast
    from tickloft.research.series_reader import Bars
    from tickloft.research.specs import Feature, Features
    from tickloft.sql.session import Parameters, Session


class Research(Reading):
    @outlasting_prunes
    def sql(
        self,
        query: str,
        parameters: Parameters = None,
        *,
        frames: Mapping[str, Any] | None = None,
        as_of: AsOf | None = None,
    ) -> pl.DataFrame:
        """Run DuckDB SQL on the store's tables, `bars_<interval>` and `bars_<interval>_adjusted`.

        `parameters` fill `?` or `$name`. `frames` adds your own frames as tables, by name.
        """
        return self._session(self._select(None, None, None, as_of), frames).read(query, parameters)

    @outlasting_prunes
    def sql_batches(
        self,
        query: str,
        parameters: Parameters = None,
        *,
        frames: Mapping[str, Any] | None = None,
        as_of: AsOf | None = None,
    ) -> Iterator[pl.DataFrame]:
        """The result of `sql` as a series of frames, without holding all of it."""
        everything = self._select(None, None, None, as_of)
        session = self._session(everything, frames)
        batches = self._held(everything.state, session.batches(query, parameters))
        return chain([next(batches)], batches)  # a bad query fails here

    @outlasting_prunes
    def features(
        self,
        features: Features,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str = "1d",
        adjust: Adjust = "all",
        hours: Hours | None = None,
        units: Literal["own", "end"] = "own",
        as_of: AsOf | None = None,
    ) -> pl.DataFrame:
        """Time, symbol and a column for each feature, for the rows of `bars`.

        A feature is a spec such as `sma(20)` or `rank(ret(20))`, or a Polars expression with an
        alias; a mapping names the columns. Bars before `start` warm the features up. Each value
        uses prices as adjusted on its own date; `units="end"` uses the adjusted bars of the whole
        read, which suits a chart but knows later actions.
        """
        from tickloft.research.features import compute_features
        from tickloft.research.specs import parse_features

        bars = _bars(self._select(symbols, start, end, as_of), interval, adjust, hours)
        return compute_features(bars, parse_features(features), units)

    @outlasting_prunes
    def panel(
        self,
        column: Feature = "close",
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str = "1d",
        adjust: Adjust | None = None,
        hours: Hours | None = None,
        fill: bool | int = False,
        as_of: AsOf | None = None,
    ) -> pl.DataFrame:
        """Time, then a column for each symbol in the order given, of a bar column or a feature.

        `adjust` defaults as in `bars` for a column, and as in `features` for a feature. Holes are
        null; `fill` carries the last value over them, or over that many rows.
        """
        from tickloft.research.panel import has_column, make_panel

        if isinstance(symbols, Iterable) and not isinstance(symbols, str):
            symbols = list(symbols)
        bars = _bars(self._select(symbols, start, end, as_of), interval, adjust or "none", hours)
        if adjust is None and not has_column(bars, column):
            bars = bars._replace(adjust="all")
        order = (
            list(dict.fromkeys(symbols)) if isinstance(symbols, list) else bars.selection.symbols
        )
        return make_panel(bars, column, order, fill)

    @outlasting_prunes
    def join_quotes(self, trades: pl.DataFrame, *, as_of: AsOf | None = None) -> pl.DataFrame:
        """Each row beside its symbol's last quote from strictly before its time."""
        from tickloft.research.joins import join_quotes

        return join_quotes(self._select_rows(trades, as_of), trades)

    @outlasting_prunes
    def join_statements(
        self,
        rows: pl.DataFrame,
        statement: str = "income",
        period: Literal["quarter", "annual"] = "quarter",
        *,
        interval: str | None = None,
        as_of: AsOf | None = None,
    ) -> pl.DataFrame:
        """Each bar beside the newest statement that was published before the bar's end.

        Dates are taken as daily bars, and instants as they are, unless `interval` is given.
        """
        from tickloft.research.joins import join_statements

        state = self._select_rows(rows, as_of).state
        return join_statements(state, rows, interval, statement, period)

    @outlasting_prunes
    def join_rates(
        self, rows: pl.DataFrame, *, interval: str | None = None, as_of: AsOf | None = None
    ) -> pl.DataFrame:
        """Each bar beside the Treasury yields public at its end, as `rate_10y` and so on."""
        from tickloft.research.joins import join_rates

        return join_rates(self._select_rows(rows, as_of).state, rows, interval)

    @outlasting_prunes
    def events(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        streams: str | Iterable[str] = ("1d", "actions"),
        *,
        hours: Hours | None = None,
        as_of: AsOf | None = None,
    ) -> Events:
        """Several streams in the order they became known: a bar at its end, prices unadjusted.

        A stream is `ticks`, `quotes`, `actions` or an interval. Iterate for single events, or call
        `.batches()` for frames.
        """
        from tickloft.research.events import Events

        selection = self._select(symbols, start, end, as_of)
        names = [streams] if isinstance(streams, str) else list(streams)
        return Events(selection, names, hours, partial(self._held, selection.state))

    @outlasting_prunes
    def dataset(
        self,
        features: Features,
        label: str = "fwd_ret(5)",
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str = "1d",
        adjust: Adjust = "all",
        hours: Hours | None = None,
        as_of: AsOf | None = None,
    ) -> Dataset:
        """Features beside a forward return, with `.splits()` for walk-forward training."""
        from tickloft.research.dataset import make_dataset

        bars = _bars(self._select(symbols, start, end, as_of), interval, adjust, hours)
        return make_dataset(bars, features, label)

    @outlasting_prunes
    def forecast(
        self,
        features: Features | None = None,
        label: str = "fwd_ret(5)",
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        folds: int = 5,
        embargo: int | None = None,
        model: Mapping[str, Any] | None = None,
        **reading: Any,
    ) -> Forecast:
        """Train XGBoost on each split of `dataset`, and score it beside naive baselines.

        `model` overrides XGBoost's parameters, and `rounds`. Needs the `ml` extra.
        """
        from tickloft.research.forecast import DEFAULT_FEATURES, require_xgboost, walk_forward

        require_xgboost()
        features = DEFAULT_FEATURES if features is None else features
        data = self.dataset(features, label, symbols, start, end, **reading)
        return walk_forward(data, folds, embargo, model)

    def store_derived(
        self, interval: str = "1d", features: Sequence[str] = (), symbols: Symbols = None
    ) -> int | None:
        """Store features as `features_<interval>` or, without any, bars as `derived_<interval>`.

        The tables are for outside tools. Gives the version made, or None if the table was current.
        """
        from tickloft.research.derived import store_derived

        return store_derived(self._store, interval, features, symbols)

    @outlasting_prunes
    def table(self, name: str, *, as_of: AsOf | None = None) -> pl.DataFrame:
        """A whole table, such as `instruments` or `actions`, with today's tickers as `symbol`."""
        if str(name).startswith(("features_", "derived_")):
            from tickloft.research.derived import require_current

            require_current(self._store.state(as_of), name)
        return super().table(name, as_of=as_of)

    @outlasting_prunes
    def plot(
        self,
        symbol: str,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        features: Features | None = None,
        interval: str = "1d",
        adjust: Adjust = "all",
        hours: Hours | None = None,
        as_of: AsOf | None = None,
    ) -> Figure:
        """Candles, volume and any features, as a Plotly figure."""
        from tickloft.research.display import draw_candles
        from tickloft.research.features import compute_features
        from tickloft.research.specs import parse_features

        if not isinstance(symbol, str):
            raise UsageError("plot draws one symbol; to compare several, plot their panel")
        bars = _bars(self._select(symbol, start, end, as_of), interval, adjust, hours)
        lines = (
            None if features is None else compute_features(bars, parse_features(features), "end")
        )
        return draw_candles(f"{symbol}, {bars.interval}", bars.query().read(), lines)

    def _repr_html_(self) -> str | None:
        from tickloft.research.display import describe_store

        with suppress(StoreError):  # a store that is still to be written shows as text
            return describe_store(self._store.state())
        return None

    def _session(self, everything: Selection, frames: Mapping[str, Any] | None) -> Session:
        from tickloft.sql.session import Session

        version = everything.state.version.number or None
        return Session(everything, partial(super().table, as_of=version), frames)

    def _select_rows(self, rows: pl.DataFrame, as_of: AsOf | None) -> Selection:
        from tickloft.research.joins import checked_rows

        return self._select(checked_rows(rows)["symbol"].unique().to_list(), None, None, as_of)


def _bars(selection: Selection, interval: str, adjust: str, hours: str | None) -> Bars:
    from tickloft.research.series_reader import Bars

    return Bars(selection, Interval.parse(interval), adjust, hours)

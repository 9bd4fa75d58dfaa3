"""Financial Modeling Prep's stable API: raw bars, actions, quotes, rates and company data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from itertools import count
from typing import ClassVar

import polars as pl

from tickloft.market.schema import BAR_VALUES
from tickloft.sources.vendors import markets, refusals
from tickloft.sources.vendors.base import Offer, Page, Request
from tickloft.sources.vendors.http import ApiKey, HttpVendor
from tickloft.sources.vendors.replies import bar_values, day, json_rows, number, select, text

# By table: the interval's name in the URL, and the most calendar days that one reply covers. FMP
# silently drops the older rows of a longer request.
_CHARTS = {
    "bars_1m": ("1min", 3),
    "bars_5m": ("5min", 10),
    "bars_15m": ("15min", 45),
    "bars_30m": ("30min", 30),
    "bars_1h": ("1hour", 90),
    "bars_4h": ("4hour", 180),
}
_STATEMENTS = {
    "income": "income-statement",
    "balance": "balance-sheet-statement",
    "cash_flow": "cash-flow-statement",
}
_CLOCK = "%Y-%m-%d %H:%M:%S"
_PAGE = 100
_FREE_LIMIT = 5  # the free plan refuses a request for more rows


class Fmp(HttpVendor):
    name = "fmp"
    url = "https://financialmodelingprep.com/stable"
    keys = ("FMP_API_KEY",)
    plans: ClassVar = {
        "starter": "300/minute",
        "premium": "750/minute",
        "ultimate": "3000/minute",
        "free": "250/day",
    }
    offers: ClassVar = {
        "bars_1d": Offer("raw", rows=5000),
        **{table: Offer("raw", days=days) for table, (_, days) in _CHARTS.items()},
    }
    action_requests = 2
    key_places = (ApiKey(parameter="apikey"),)
    errors: ClassVar = {
        "Bandwidth Limit Reach": refusals.QuotaSpentError,
        "Limit Reach": refusals.ThrottledError,
        "^402|Restricted Endpoint|Premium Query": refusals.OutsidePlanError,
        "^40[13]|Invalid API KEY": refusals.StoppedError,
    }
    calendar = staticmethod(markets.calendar_of)
    _small_plan = False

    def fetch(self, request: Request) -> Page:
        params = {"symbol": request.symbol, "from": request.first, "to": request.last}
        if request.shape.dated:
            # Raw prices, despite their names.
            values = bar_values("adjOpen", "adjHigh", "adjLow", "adjClose", "volume")
            path = "historical-price-eod/non-split-adjusted"
            return Page(self._get(path, params, time=day("date"), **values))
        zone = markets.NEW_YORK if on_new_york_time(request.symbol) else request.zone
        if not zone:
            raise refusals.VendorError(
                "fmp stamps its bars with the exchange's clock, and the zone of this symbol is not "
                "known; give its `calendar=` or `tz=`"
            )
        params["from"], params["to"] = request.dates(zone)
        path = f"historical-chart/{_CHARTS[request.shape.table][0]}"
        columns = {"time": _instant("date", zone), **bar_values(*BAR_VALUES)}
        return Page(self._get(path, {**params, "nonadjusted": "true"}, **columns))

    def actions(self, symbols: Sequence[str], first: date, last: date) -> pl.DataFrame:
        (symbol,), ratio = symbols, number("numerator") / number("denominator")
        splits = self._newest("splits", symbol, first, split=ratio)
        dividends = self._newest("dividends", symbol, first, dividend=number("dividend"))
        # A regular and a special dividend can share a day.
        paid = dividends.unique().sort("dividend").group_by("ex_date").agg(pl.col("dividend").sum())
        splits = splits.unique().filter(pl.col("split").ne_missing(1))
        if not (splits["split"].is_finite() & (splits["split"] > 0)).all(ignore_nulls=False):
            raise ValueError("a split has no ratio")
        both = splits.join(paid.filter(pl.col("dividend") != 0), "ex_date", "full", coalesce=True)
        return both.sort("ex_date").with_columns(symbol=pl.lit(symbol))

    def _newest(self, path: str, symbol: str, first: date, **amount: pl.Expr) -> pl.DataFrame:
        """A symbol's splits or dividends. A small plan gives only the newest few."""
        ask = partial(self._get, path, ex_date=day("date"), **amount)
        if not self._small_plan:
            with suppress(refusals.OutsidePlanError):
                return ask({"symbol": symbol, "limit": 1000})
        rows = ask({"symbol": symbol, "limit": _FREE_LIMIT})
        self._small_plan = True
        if len(rows) >= _FREE_LIMIT and (oldest := rows["ex_date"].sort()[0]) > first:
            self.listed_from[symbol] = max(oldest, self.listed_from.get(symbol, oldest))
        return rows

    def renames(self, symbols: Sequence[str]) -> pl.DataFrame:
        columns = {"date": day("date"), "old": text("oldSymbol"), "new": text("newSymbol")}
        return self._get("symbol-change", {"limit": 10_000}, **columns).drop_nulls().sort("date")

    def delistings(self, symbols: Sequence[str], since: date) -> pl.DataFrame:
        pages: list[pl.DataFrame] = []
        for page in count():
            rows = self._get(
                "delisted-companies",
                {"page": page, "limit": _PAGE},
                symbol=text("symbol"),
                delisted=day("delistedDate"),
            )
            repeated = bool(pages) and rows.equals(pages[-1])
            pages.append(rows)
            if repeated or len(rows) < _PAGE or (rows["delisted"] < since).all():
                break
        return pl.concat(pages).drop_nulls().unique(maintain_order=True)

    def profile(self, symbol: str) -> pl.DataFrame:
        is_etf, is_fund = (text(flag) == "true" for flag in ("isEtf", "isFund"))
        kind = pl.when(is_etf).then(pl.lit("etf")).when(is_fund).then(pl.lit("mutual fund"))
        same = ("symbol", "exchange", "currency", "isin", "sector", "industry")
        return self._get(
            "profile",
            {"symbol": symbol},
            **{field: text(field) for field in same},
            name=text("companyName"),
            type=kind.otherwise(pl.lit("stock")),
        )

    def directory(self, kind: str) -> pl.DataFrame:
        path, singular = {
            "indexes": ("index-list", "index"),
            "commodities": ("commodities-list", "commodity"),
        }[kind]
        columns = {field: text(field) for field in ("symbol", "name", "exchange", "currency")}
        listed = self._get(path, {}, **columns).drop_nulls("symbol")
        return listed.unique("symbol", maintain_order=True).with_columns(type=pl.lit(singular))

    def quotes(self, symbols: Sequence[str]) -> pl.DataFrame:
        columns = {
            "symbol": text("symbol"),
            "time": (number("timestamp") * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")),
            "price": number("price"),
            "open": number("open"),
            "high": number("dayHigh"),
            "low": number("dayLow"),
            "previous_close": number("previousClose"),
            "volume": number("volume"),
            "market_cap": number("marketCap"),
        }
        try:
            quotes = self._get("batch-quote", {"symbols": ",".join(symbols)}, **columns)
        except refusals.OutsidePlanError:
            quotes = pl.concat(self._get("quote", {"symbol": one}, **columns) for one in symbols)
        return quotes.drop_nulls(["symbol", "time"])

    def statements(self, symbol: str, periods: int) -> pl.DataFrame:
        found = []
        for statement, path in _STATEMENTS.items():
            for period in ("annual", "quarter"):
                params = {"symbol": symbol, "period": period, "limit": periods}
                rows = self.client.get(path, params, json_rows)
                if len(rows):
                    found.append(_periods(rows, statement))
        return pl.concat(found, how="diagonal") if found else pl.DataFrame()

    def rates(self, first: date, last: date) -> pl.DataFrame:
        rows = self.client.get("treasury-rates", {"from": first, "to": last}, json_rows)
        if rows.is_empty():
            return pl.DataFrame(schema={"time": pl.Date, "tenor": pl.String, "rate": pl.Float64})
        tenor = pl.col("variable").str.replace(r"^month(\d+)$", "${1}mo")
        return (
            rows.with_columns(pl.exclude("date").cast(pl.Float64))
            .unpivot(index="date")
            .select(
                time=day("date"),
                tenor=tenor.str.replace(r"^year(\d+)$", "${1}y"),
                rate="value",
            )
            .drop_nulls()
            .unique(maintain_order=True)
            .sort("time", maintain_order=True)
        )

    def _get(self, path: str, params: dict[str, object], /, **columns: pl.Expr) -> pl.DataFrame:
        return select(self.client.get(path, params, json_rows), columns)


def on_new_york_time(symbol: str) -> bool:
    """Whether FMP stamps it in New York time, as it does all but foreign shares and indexes."""
    return "." not in symbol and not symbol.startswith("^")


def _instant(field: str, zone: str) -> pl.Expr:
    """A clock time in UTC. Rows come newest first, and that order settles the repeated hour."""
    clock = text(field).str.to_datetime(_CLOCK, time_unit="us")
    again = clock <= clock.cum_max(reverse=True).shift(-1)
    which = pl.when(again).then(pl.lit("latest")).otherwise(pl.lit("earliest"))
    return clock.dt.replace_time_zone(zone, ambiguous=which).dt.convert_time_zone("UTC")


def _periods(rows: pl.DataFrame, statement: str) -> pl.DataFrame:
    """One row for each period, with a column for each figure."""
    figures = {
        re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower(): number(name)
        for name, kind in rows.schema.items()
        if kind.is_numeric() and name.isalnum() and name not in ("cik", "fiscalYear")
    }
    accepted = _instant("acceptedDate", markets.NEW_YORK)
    return rows.select(
        statement=pl.lit(statement),
        period=text("period"),
        period_end=day("date"),
        fiscal_year=pl.col("fiscalYear").cast(pl.Int32),
        # Nothing is public by the end of its own period: such a stamp only fills the field.
        published=pl.when(day("acceptedDate") > day("date")).then(accepted),
        currency=text("reportedCurrency"),
        **figures,
    )

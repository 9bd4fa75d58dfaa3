"""The vendors' own replies, served as they were recorded."""

import json

import polars as pl
import pytest

from tests.sources.vendors.market import at, day
from tests.sources.vendors.server import Reply
from tickloft.market.schema import Shape
from tickloft.sources.vendors import asking, refusals
from tickloft.sources.vendors.base import Request
from tickloft.sources.vendors.trading_days import calendar_or_clock


@pytest.fixture
def replaying(connect, shared):
    """A client whose server gives these files in turn, and then empty lists."""

    def start(name, *files, status=200):
        server, vendor = connect(name)
        folder = shared / "vendors" / name
        server.script = [Reply((folder / file).read_bytes(), status) for file in files]
        server.answer = lambda _: Reply([])
        return vendor

    return start


def fetch(vendor, table, zone="America/New_York"):
    some_day = day("2020-01-02")
    calendar = calendar_or_clock(None, zone)
    request = Request.of("X.Y", Shape.of_table(table), some_day, some_day, calendar)
    return asking.all_pages(vendor, request, calendar)


@pytest.mark.parametrize(
    ("name", "file", "table", "stamp", "values"),
    [
        ("tiingo", "prices_googl_2018-01.json", "bars_1d", day("2018-01-05"),
         (1103.45, 1113.58, 1101.8, 1110.29, 1493389)),
        ("tiingo", "prices_googl_latest.json", "bars_1d", day("2018-04-12"),
         (1031.47, 1044.65, 1026.05, 1037.29, 1644794)),
        ("tiingo", "prices_tsla_2012_2015.json", "bars_1d", day("2012-01-03"),
         (28.94, 29.5, 27.65, 28.08, 928100)),
        ("fmp", "docs_example_eod_non_split_adjusted.json", "bars_1d", day("2025-02-04"),
         (227.2, 233.13, 226.65, 232.8, 44489128)),
        ("fmp", "chart_5min_aapl.json", "bars_5m", at("2025-01-02 20:45"),
         (243.53, 243.67, 243.34, 243.5, 517232)),
        ("finnhub", "docs_example_candle.json", "bars_1d", day("2019-09-24"),
         (221.03, 222.49, 217.19, 217.68, 33463820)),
    ],
)  # fmt: skip
def test_the_oldest_bar(replaying, name, file, table, stamp, values):
    assert fetch(replaying(name, file), table).rows.row(0) == (stamp, *values)


def test_tiingo_intraday_stamps_are_utc(replaying):
    rows = fetch(replaying("tiingo", "iex_googl_30min_2018-01-02.json"), "bars_30m").rows
    assert rows.row(0) == (at("2018-01-02 14:30"), 1057.47, 1061.91, 1054.17, 1061.91, None)


def test_fmp_stamps_are_the_exchanges_clock(replaying):
    rows = fetch(replaying("fmp", "chart_1hour_0700hk.json"), "bars_1h", "Asia/Hong_Kong").rows
    assert rows.row(-1) == (at("2026-07-03 07:30"), 432.8, 433.2, 431.4, 431.8, 2619946)


def test_fmp_split_adjusted_bars_are_not_taken_for_raw_ones(replaying):
    with pytest.raises(refusals.VendorError, match="adj"):
        fetch(replaying("fmp", "eod_full_aapl_2023-01.json"), "bars_1d")


def test_tiingo_ticker_list(replaying):
    listings = replaying("tiingo", "supported_tickers.zip").universe()
    assert listings["symbol"].is_unique().all()
    by_symbol = {row["symbol"]: row for row in listings.to_dicts()}
    assert (by_symbol["DOW"]["listed"].year, by_symbol["DOW"]["delisted"]) == (2019, None)
    assert by_symbol["ACB"]["exchange"] == "NYSE"
    assert by_symbol["000001"]["calendar"] == "XSHG"
    assert 0 < listings["delisted"].count() < len(listings) / 2


@pytest.mark.parametrize(
    ("name", "file", "status", "error"),
    [
        ("tiingo", "error_200_symbol_limit.txt", 200, refusals.QuotaSpentError),
        ("tiingo", "error_403_permission.json", 403, refusals.OutsidePlanError),
        ("fmp", "error_401.json", 401, refusals.StoppedError),
        ("fmp", "error_401.json", 200, refusals.StoppedError),
        ("fmp", "error_402.txt", 402, refusals.OutsidePlanError),
        ("fmp", "error_429.json", 429, refusals.QuotaSpentError),
        ("finnhub", "error_no_access.json", 403, refusals.OutsidePlanError),
        ("finnhub", "error_no_access.json", 401, refusals.OutsidePlanError),
        ("finnhub", "error_429.json", 429, refusals.QuotaSpentError),
    ],
)
def test_errors(replaying, name, file, status, error):
    with pytest.raises(error) as raised:
        fetch(replaying(name, *[file] * 8, status=status), "bars_1d")
    assert raised.type is error


def test_fmp_actions(replaying):
    vendor = replaying("fmp", "splits_aapl.json", "docs_example_dividends.json")
    assert vendor.actions(["AAPL"], day("1980-01-01"), day("2026-01-01")).drop("symbol").rows()[
        -3:
    ] == [
        (day("2014-06-09"), 7, None),
        (day("2020-08-31"), 4, None),
        (day("2025-02-10"), None, 0.25),
    ]


def test_fmp_statements_carry_when_they_became_public(replaying, shared):
    files = ["income_statement_aapl.json", "balance_sheet_aapl.json", "cash_flow_aapl.json"]
    vendor = replaying("fmp", *(file for file in files for _ in ("annual", "quarter")))
    periods = vendor.statements("AAPL", 5).unique()
    income = periods.filter(statement="income", fiscal_year=2023)
    assert income.select("period", "period_end", "published", "revenue", "eps_diluted").rows() == [
        ("FY", day("2023-09-30"), at("2023-11-02 22:08:27"), 383_285_000_000, 6.13)
    ]
    recorded = [json.loads((shared / "vendors/fmp" / file).read_text()) for file in files]
    figures = sum(column.count() for column in periods.select(pl.col(pl.Float64)))
    assert figures == sum(len(period) - 8 for periods in recorded for period in periods)


def test_fmp_quotes_rates_and_reference_data(replaying):
    vendor = replaying(
        "fmp",
        *("batch_quote.json", "treasury_rates_2023-01.json", "profile_aapl.json"),
        *("index_list.json", "docs_example_commodities_list.json"),
        *("docs_example_symbol_change.json", "docs_example_delisted_companies.json"),
    )
    some_day = day("2023-01-10")
    assert vendor.quotes(["AAPL"]).row(0)[:3] == ("AAPL", at("2026-07-02 20:00:01"), 308.63)
    rates = dict(vendor.rates(some_day, some_day).filter(time=some_day).drop("time").rows())
    assert (len(rates), rates["1mo"], rates["10y"]) == (12, 4.41, 3.61)
    profile = vendor.profile("AAPL").row(0, named=True)
    assert [profile[k] for k in ("name", "isin", "type")] == ["Apple Inc.", "US0378331005", "stock"]
    assert vendor.directory("indexes").filter(symbol="^TTIN")["currency"].item() == "CAD"
    assert vendor.directory("commodities").rows() == [
        ("HEUSX", "Lean Hogs Futures", None, "USX", "commodity")
    ]
    assert vendor.renames([]).rows() == [(day("2025-02-03"), "NEP", "XIFR")]
    assert vendor.delistings([], some_day).rows() == [("5CV.DE", day("2026-12-05"))]


def test_finnhub_ticks(replaying):
    ticks = fetch(replaying("finnhub", "docs_example_tick.json"), "ticks").rows
    assert ticks.row(1) == (at("2020-03-25 04:00:00.315"), 255, 24, "P", "1_24_12")

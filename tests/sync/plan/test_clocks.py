"""Markets whose days are not the clock's, and vendors whose clocks are not the market's."""

from datetime import timedelta

import polars as pl
import pytest

from tests.sources.vendors.market import at, day
from tests.sync.stored import actions, bars, true_actions
from tickloft.market.schema import BAR_VALUES
from tickloft.store.backends.opening import open_folder
from tickloft.store.catalog.ledgers import COVERAGE
from tickloft.store.store import Store
from tickloft.store.transaction import transaction
from tickloft.sync.runs.schedules import trigger


@pytest.mark.parametrize("name", ["fmp", "finnhub"])
@pytest.mark.parametrize(
    ("symbol", "calendar"), [("EURUSD", "FX"), ("GCUSD", "CMES"), ("BTCUSD", "24/7")]
)
def test_sunday_evenings_and_new_york_stamps(loft, market, serve, name, symbol, calendar):
    serve(name)
    market.add(symbol, calendar=calendar)
    start = day("2024-06-03")
    for now in ("2024-06-09 23:00", "2024-06-18 05:00"):
        market.now = at(now)
        loft.sync(name, symbol, start, interval="5m", calendar=calendar)
        assert bars(loft, symbol, "5m") == market.intraday(symbol, 5, start)[:-1]


@pytest.mark.parametrize("options", [{"calendar": "24/7"}, {"tz": "America/New_York"}])
def test_the_hour_that_autumn_repeats(loft, market, serve, options):
    serve("fmp")
    market.add("BTCUSD", calendar="24/7", listed=day("2024-11-02"), delisted=day("2024-11-04"))
    market.now = at("2024-11-07 05:00")
    loft.sync("fmp", "BTCUSD", "2024-11-01", interval="30m", **options)
    assert bars(loft, "BTCUSD", "30m") == market.intraday("BTCUSD", 30)


def test_tiingos_hours_begin_at_the_open(loft, market, serve):
    serve("tiingo")
    market.add("AAA")
    loft.sync("tiingo", "AAA", "2024-06-03", interval="1h")
    assert bars(loft, "AAA", "1h") == market.hours("AAA", day("2024-06-03"))


@pytest.mark.parametrize("plan", ["30/second, 3000/minute", "100/second, 60/minute"])
def test_a_limit_that_another_implies_is_accepted(loft, market, serve, plan):
    serve("fmp")
    market.add("AAA")
    assert loft.sync("fmp", "AAA", "2024-06-03", plan=plan).ok


def test_fmps_free_plan_gives_actions(loft, market, serve):
    serve("fmp").largest_limit = 5
    company = market.add("AAA")
    company.splits[day("2024-06-04")] = 2
    company.dividends[day("2024-06-05")] = 0.5
    loft.sync("fmp", "AAA", "2024-06-03")
    assert actions(loft) == true_actions(market)


def test_a_share_class_is_not_taken_for_toronto(loft, market, serve):
    serve("fmp")
    market.add("MKC.V", "XYZ.V")
    loft.sync("fmp", ["MKC.V", "XYZ.V"], "2024-06-03")
    calendars = loft.table("instruments").sort("symbol")["calendar"]
    assert calendars.to_list() == ["XNYS", "XTSE"]


@pytest.mark.parametrize(
    ("days", "expected"),
    [("sun-thu", "Sun Mon Tue Wed Thu"), ("FRI-mon,wed", "Sun Mon Wed Fri Sat")],
)
def test_days_of_a_schedule_may_wrap(days, expected):
    times, moment, fired = trigger(f"0 5 * * {days}"), at("2024-06-09 00:00"), []
    for _ in range(5):
        moment = times.get_next_fire_time(None, moment) + timedelta(minutes=1)
        fired.append(f"{moment:%a}")
    assert " ".join(fired) == expected


def as_release_0_1_left_it(loft, vendor, symbol, rows, interval, calendar):
    """These bars, and a record that all their days were fetched."""
    frame = pl.DataFrame(rows, ["time", *BAR_VALUES], orient="row")
    loft.write_bars(
        frame, symbol=symbol, interval=interval, calendar=calendar, basis="raw", stamped="start"
    )
    marks = {"instrument": symbol, "dataset": f"bars_{interval}", "vendor": vendor}
    marks |= {"start": day("2024-05-28"), "end": day("2024-06-07"), "state": "fetched"}
    with transaction(Store(open_folder(loft.path)), "sync") as pending:
        pending.put("coverage", COVERAGE.completed(pl.DataFrame([marks])))


@pytest.mark.parametrize("verb", ["sync", "repair"])
@pytest.mark.parametrize("fault", ["no Sundays", "hours early", "from ten"])
def test_what_release_0_1_stored_wrongly_is_fetched_again(loft, market, serve, verb, fault):
    name, calendar = {
        "no Sundays": ("finnhub", "FX"),
        "hours early": ("fmp", "24/7"),
        "from ten": ("tiingo", "XNYS"),
    }[fault]
    serve(name)
    market.add("EURUSD", calendar=calendar)
    market.now = at("2024-06-08 09:00")
    days = day("2024-05-28"), day("2024-06-07")
    truth = (
        market.hours("EURUSD", *days) if name == "tiingo" else market.intraday("EURUSD", 60, *days)
    )
    wrong = {
        "no Sundays": [bar for bar in truth if bar[0].weekday() != 6],
        "hours early": [(a[0], *b[1:]) for a, b in zip(truth, truth[4:], strict=False)],
        "from ten": [b for b in market.hours("EURUSD", *days, minute=0) if b[0].hour >= 14],
    }[fault]
    as_release_0_1_left_it(loft, name, "EURUSD", wrong, "1h", calendar)
    assert loft.status().series["state"].to_list() == ["failed"]
    again = loft.sync if verb == "sync" else lambda: loft.repair(interval="1h")
    again()
    assert bars(loft, "EURUSD", "1h")[: len(truth)] == truth
    assert again().versions == []


def test_one_exchanges_volume_is_not_a_days(loft, market, serve):
    serve("tiingo")
    market.add("AAA")
    loft.sync("tiingo", "AAA", "2024-06-05", interval="30m")
    assert loft.bars("AAA", interval="1w", start="2024-06-03")["volume"].to_list() == [None]
    loft.sync("tiingo", "AAA", "2024-06-07")
    true = market.daily("AAA")[-1][5]
    assert loft.bars("AAA", interval="1d")["volume"].to_list() == [None, None, true]
    assert not loft.bars("AAA", interval="1h")["volume"].has_nulls()

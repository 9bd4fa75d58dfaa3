import json
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import polars as pl
import pytest

import tickloft
from tests.sources.vendors.market import at, day
from tests.sources.vendors.server import Reply
from tests.sources.vendors.simulated import VALUES
from tests.sync.stored import actions, answering, bars, failing, gaps


@pytest.fixture
def yahoo(serve):
    return serve("yahoo")


def true_returns(market, symbol):
    """Each day's total return, from raw prices."""
    company, days = market.companies[symbol], market.daily(symbol)
    returns = []
    for before, (on, *_, close, _) in pairwise(days):
        previous = before[4] / company.splits.get(on, 1)
        returns.append(close / (previous - company.dividends.get(on, 0)))
    return returns


def closes(loft, symbol, **options):
    return loft.bars(symbol, **options)["close"].to_list()


def test_a_first_sync_takes_one_request_and_stores_what_the_symbol_is(loft, market, yahoo):
    market.add("AAA", "VOD.L")
    market.add("EURUSD=X", calendar="FX"), market.add("GC=F", calendar="CMES")
    market.add("BTC-USD", calendar="24/7")
    loft.sync("yahoo", list(market.companies), start="2000")
    assert len(yahoo.charts) == 5 and len(yahoo.calls) <= 5 + 2  # a cookie and a crumb
    facts = loft.table("instruments").select("symbol", "name", "currency", "type", "calendar")
    assert sorted(facts.rows()) == [
        ("AAA", "AAA Corp", "USD", "stock", "XNYS"),
        ("BTC-USD", "BTC-USD Corp", "USD", "crypto", "24/7"),
        ("EURUSD=X", "EURUSD=X Corp", "USD", "currency", "FX"),
        ("GC=F", "GC=F Corp", "USD", "future", "CMES"),
        ("VOD.L", "VOD.L Corp", "USD", "stock", "XLON"),
    ]
    assert closes(loft, "EURUSD=X") == [bar[1] for bar in market.daily("EURUSD=X")]
    for symbol in ("AAA", "GC=F", "BTC-USD"):
        assert bars(loft, symbol) == market.daily(symbol, last=day("2024-06-07"))


def test_an_index_takes_its_calendar_from_the_reply_and_a_users_name_stays(loft, market, yahoo):
    market.add("^XYZ")
    yahoo.meta = {"instrumentType": "INDEX", "exchangeTimezoneName": "Europe/Berlin"}
    loft.sync("yahoo", "^XYZ", "2024-06")
    loft.write_instruments(pl.DataFrame({"symbol": ["^XYZ"], "name": ["Mine"]}))
    loft.sync()
    assert loft.table("instruments").select("name", "calendar").rows() == [("Mine", "XETR")]


@pytest.mark.parametrize("first_seen", ["2024-06-10 15:00", "2024-06-11 05:00", "2024-07-20 05:00"])
def test_top_ups_across_a_split_equal_one_download(loft, market, yahoo, first_seen):
    company = market.add("AAA", listed=day("2024-05-01"))
    company.splits[day("2024-06-10")] = 4
    company.dividends |= {day("2024-05-10"): 2, day("2024-06-06"): 1, day("2024-06-12"): 0.5}
    loft.sync("yahoo", "AAA", "2024-05-20")
    for now in (first_seen, "2024-07-23 05:00"):
        market.now = at(now)
        loft.sync()
    loft.sync("yahoo", "AAA", "2000")
    raw = market.daily("AAA")
    assert closes(loft, "AAA") == pytest.approx(
        [b[4] / market.split_since("AAA", b[0]) for b in raw]
    )
    assert [row[2:] for row in actions(loft)] == [
        ("dividend", 0.5),
        ("dividend", 0.25),
        ("split", 4),
        ("dividend", 0.5),
    ]
    adjusted = loft.bars("AAA", adjust="all")["close"]
    returns = (adjusted / adjusted.shift()).to_list()[1:]
    assert returns == pytest.approx(true_returns(market, "AAA"), rel=2e-4)


@pytest.mark.parametrize("absence", [3, 70])
def test_intraday_bars_are_rescaled_also_when_no_stored_bar_is_served(loft, market, yahoo, absence):
    market.add("AAA").splits[day("2024-06-10")] = 2
    loft.sync("yahoo", "AAA", "2024-06-06", interval="30m")
    before = closes(loft, "AAA", interval="30m")
    market.now += timedelta(absence)
    loft.sync()
    after = closes(loft, "AAA", interval="30m", adjust="splits")
    assert after[: len(before)] == pytest.approx([close / 2 for close in before])
    lost = [("AAA", "outside the plan")] if absence > 60 else []
    assert [(gap[0], gap[3]) for gap in gaps(loft, interval="30m")] == lost


def test_minutes_go_back_as_far_as_yahoo_keeps_them(loft, market, yahoo):
    market.add("AAA")
    report = loft.sync("yahoo", "AAA", "2000", interval="1m")
    assert bars(loft, "AAA", "1m") == market.intraday("AAA", 1, day("2024-05-10"))
    assert "before 2024-05-10 are no longer served" in report.summary()
    assert len(yahoo.charts) == 5
    loft.sync("yahoo", "AAA", "2000", interval="1m")
    assert len(yahoo.charts) == 6


@pytest.mark.parametrize(
    "outage",
    [
        Reply("<html>Will be right back</html>"),
        Reply("<html>Not found</html>", 404),
        Reply({"chart": {"result": None, "error": None}}),
        Reply({"chart": {"result": [{"meta": {}, "indicators": {"quote": [{}]}}], "error": None}}),
    ],
)
def test_an_outage_is_never_taken_for_no_trades(loft, market, yahoo, outage):
    market.add("AAA")
    loft.sync("yahoo", "AAA", "2024-06-03")
    market.now, yahoo.fault = market.now + timedelta(7), lambda *_: outage
    failing(loft.sync)
    assert gaps(loft) == [("AAA", "2024-06-10", "2024-06-14", "failed")]
    yahoo.fault = None
    loft.sync()
    assert bars(loft, "AAA") == market.daily("AAA", day("2024-06-03"))


def test_a_revision_shows_within_one_process_and_a_new_crumb_is_fetched(loft, market, yahoo):
    company = market.add("AAA")
    loft.sync("yahoo", "AAA", "2024-06-03")
    company.revised[day("2024-06-07")], yahoo.crumb = 0.5, "newer"
    loft.sync()
    assert bars(loft, "AAA") == market.daily("AAA", day("2024-06-03"))


def test_a_funds_capital_gain_counts_once(loft, market, yahoo):
    market.add("FUND").dividends |= {day("2024-06-04"): 3, day("2024-06-05"): 0.5}
    yahoo.meta = {"instrumentType": "MUTUALFUND"}
    yahoo.capital_gains = dict.fromkeys(map(day, ("2024-06-04", "2024-06-05", "2024-06-06")), 2)
    loft.sync("yahoo", "FUND", "2024-06-03")
    assert [row[3] for row in actions(loft)] == [3, 2.5, 2]


def test_a_dividend_in_another_currency_is_converted(loft, market, yahoo):
    paid_on = day("2024-06-05")
    market.add("AAA").dividends[paid_on], yahoo.paid_in[paid_on] = 0.01, "EUR"
    market.add("EURUSD=X", calendar="FX")
    assert "EURUSD" in failing(loft.sync, "yahoo", "AAA", "2024-06").failures["AAA"]
    loft.sync("yahoo", ["AAA", "EURUSD=X"], "2024-06")
    rate = market.daily("EURUSD=X", last=paid_on)[-1][4]
    assert actions(loft) == [("AAA", paid_on, "dividend", pytest.approx(0.01 * rate, rel=0.02))]
    assert loft.sync().versions == []


def test_a_zero_that_stands_for_an_unknown_open_is_not_a_price(loft, market, yahoo):
    market.add("AAA")
    market.daily = lambda *_: [
        (day("2024-06-06"), 0, 9, 7, 8, 1),
        (day("2024-06-07"), 0, 0, 0, 8, 1),
    ]
    loft.sync("yahoo", "AAA", "2024-06-06")
    assert [bar[1:5] for bar in bars(loft, "AAA")] == [(None, 9, 7, 8), (None, None, None, 8)]


def test_the_last_trade_is_not_a_bar(loft, market, yahoo):
    market.add("AAA")
    whole = market.intraday("AAA", 5, day("2024-06-07"))[:3]
    market.between = lambda *_: [*whole, (at("2024-06-07 15:02:17"), 9, 9, 9, 9, 0)]
    loft.sync("yahoo", "AAA", "2024-06-07", interval="5m")
    assert bars(loft, "AAA", "5m") == whole


@pytest.mark.parametrize("basis", ["splits", "all"])
def test_a_sync_tops_up_an_imported_download(loft, market, yahoo, basis):
    market.add("AAA").splits[day("2024-06-10")] = 4
    saved = pl.DataFrame(market.daily("AAA"), ["time", *VALUES], orient="row")
    loft.write_bars(saved, symbol="AAA", basis=basis)
    market.now += timedelta(7)
    paid_on = day("2024-06-12")
    market.companies["AAA"].dividends[paid_on] = 1
    loft.sync("yahoo", "AAA", "2024-06-12")
    held = 1 - 1 / market.daily("AAA", last=day("2024-06-11"))[-1][4] if basis == "all" else 1
    expected = (saved["close"] / 4 * held).to_list()
    assert closes(loft, "AAA")[: len(saved)] == pytest.approx(expected)
    assert closes(loft, "AAA")[-1] == market.daily("AAA")[-1][4]


def test_a_change_of_currency_is_refused(loft, market, yahoo):
    market.add("VOD.L")
    yahoo.meta = {"currency": "GBp"}
    loft.sync("yahoo", "VOD.L", "2024-06-03")
    yahoo.meta = {"currency": "GBP"}
    assert "currency GBP" in failing(loft.sync).failures["VOD.L"]


def test_yfinances_settings_are_left_as_they_were(loft, market, yahoo):
    import yfinance

    market.add("AAA")
    loft.sync("yahoo", "AAA", "2024-06-03")
    assert yfinance.config.debug.hide_exceptions is True


@pytest.mark.parametrize(("interval", "split"), [("1d", 2), ("1d", 1.05), ("15m", 4)])
@pytest.mark.parametrize("late", [1, 16])
def test_a_split_that_yahoo_applies_late_rescales_only_the_bars_before_it(
    loft, market, yahoo, interval, split, late
):
    ex_date, answer = day("2024-06-10"), yahoo.answer
    market.add("AAA").splits[ex_date] = split
    loft.sync("yahoo", "AAA", "2024-05", interval=interval)

    def unaware(call):
        market.split_since = lambda *_: 1
        reply = answer(call)
        del market.split_since
        reply.body["chart"]["result"][0]["events"]["splits"] = {}
        return reply

    market.now, yahoo.answer = at("2024-06-11 05:00") + timedelta(late), unaware
    loft.sync()
    market.now, yahoo.answer = market.now + timedelta(1), answer
    market.companies["AAA"].halted = {day("2024-06-13")}  # a bar that it takes back is not rescaled
    loft.sync()
    first = day("2024-05-01")
    raw = market.daily("AAA", first) if interval == "1d" else market.intraday("AAA", 15, first)
    expected = [bar[4] / (split if str(bar[0]) < str(ex_date) else 1) for bar in raw]
    assert closes(loft, "AAA", interval=interval) == pytest.approx(expected)


@pytest.mark.parametrize("interval", ["1d", "30m"])
def test_a_split_that_is_listed_but_not_applied_is_applied(loft, market, yahoo, interval):
    market.add("AAA").splits[day("2024-06-10")] = 4
    for each in {"1d", interval}:
        loft.sync("yahoo", "AAA", "2024-05", interval=each)
    expected = [close / 4 for close in closes(loft, "AAA", interval=interval)]
    market.split_since = lambda *_: 1
    for night in range(3):
        market.now += timedelta(4)
        if night == 2:
            del market.split_since
        loft.sync()
        assert closes(loft, "AAA", end="2024-06-07", interval=interval) == pytest.approx(expected)


@pytest.mark.parametrize("wrong_from", ["2024-01-02", "2024-06-05", "2024-06-11"])
def test_pounds_among_pence_are_mended_each_night(loft, market, yahoo, wrong_from):
    market.add("AAA")
    yahoo.meta, daily = {"currency": "GBp"}, market.daily
    loft.sync("yahoo", "AAA", "2024-04")
    market.daily = lambda *days: [
        (on, *(price / (100 if on >= day(wrong_from) else 1) for price in prices), volume)
        for on, *prices, volume in daily(*days)
    ]
    for days in (4, 40, 1):
        market.now += timedelta(days)
        right = [bar[4] for bar in daily("AAA", day("2024-04-01"))]
        yahoo.meta |= {
            "regularMarketTime": int(market.now.timestamp()),
            "regularMarketPrice": right[-1],
        }
        loft.sync()
        assert closes(loft, "AAA") == pytest.approx(right)


@pytest.mark.parametrize("choice", [0, 1, 2, "corrected"])
def test_a_bar_in_pounds_that_nothing_contradicts_is_asked_once(loft, market, yahoo, choice):
    market.add("AAA", "BBB")
    yahoo.meta, daily, wrong = {"currency": "GBp"}, market.daily, ("AAA", day("2024-06-05"))
    market.daily = lambda symbol, *days: [
        (on, *(price / (100 if (symbol, on) == wrong else 1) for price in prices), volume)
        for on, *prices, volume in daily(symbol, *days)
    ]
    outcome = failing(loft.sync, "yahoo", ["AAA", "BBB"], "2024-04")
    assert "jump 100-fold between 2024-06-05" in outcome.failures["AAA"]
    assert set(loft.bars()["symbol"]) == {"BBB"}
    if choice == "corrected":
        market.daily = daily
    else:
        loft.sync(**outcome.questions[0][1].choices[choice].options)
    for days in (4, 1, 40):
        market.now += timedelta(days)
        loft.sync()
        true = (market.daily if choice == 2 else daily)("AAA", day("2024-04-01"))
        by = 100 if choice == 1 else 1
        assert closes(loft, "AAA") == pytest.approx([bar[4] / by for bar in true])


@pytest.mark.parametrize("lacks", [True, False])
def test_a_first_download_that_may_lack_its_split_is_asked_once(loft, market, yahoo, lacks):
    market.add("AAA").splits[day("2024-06-06")] = 4
    market.split_since = lambda *_: 1
    answering(loft.sync, "yahoo", "AAA", "2024-04", choice=0 if lacks else 1)
    for corrected in (False, lacks):
        if corrected:
            del market.split_since
        market.now += timedelta(4)
        loft.sync()
        raw = market.daily("AAA", day("2024-04-01"))
        right = [bar[4] / (4 if lacks and bar[0] < day("2024-06-06") else 1) for bar in raw]
        assert closes(loft, "AAA") == pytest.approx(right)


@pytest.mark.parametrize("source", [None, "yahoo"])
def test_a_repair_takes_the_answer_to_its_question(loft, market, yahoo, source):
    market.add("AAA")
    yahoo.meta, daily, hole = {"currency": "GBp"}, market.daily, day("2024-06-04")
    loft.sync("yahoo", "AAA", "2024-05-28")
    right = closes(loft, "AAA")
    loft.delete("AAA", hole, hole)
    market.daily = lambda *days: [
        (on, *(price / (100 if on == hole else 1) for price in prices), volume)
        for on, *prices, volume in daily(*days)
    ]
    answering(loft.repair, "AAA", source=source)
    assert closes(loft, "AAA") == pytest.approx(right)


def test_a_dividend_above_the_price_is_asked_once(loft, market, yahoo):
    market.add("AAA").dividends[day("2024-05-10")] = 500
    yahoo.meta = {"currency": "GBp"}
    answering(loft.sync, "yahoo", "AAA", "2024-04")
    for _ in range(2):
        market.now += timedelta(3)
        loft.sync()
        assert [row[3] for row in actions(loft)] == [5]


def test_a_dividend_after_a_split_that_is_applied_late_keeps_its_amount(loft, market, yahoo):
    company = market.add("AAA")
    company.splits[day("2024-06-10")], company.dividends[day("2024-06-11")] = 1.25, 0.5
    loft.sync("yahoo", "AAA", "2024-05")
    market.now, market.split_since = at("2024-06-12 05:00"), lambda *_: 1
    loft.sync()
    del market.split_since
    market.now += timedelta(1)
    loft.sync()
    assert [row[3] for row in actions(loft)] == pytest.approx([1.25, 0.5])


def test_a_currencys_day_is_not_stored_before_yahoo_ends_it(loft, market, yahoo):
    market.now = datetime.now(UTC) + timedelta(3)
    market.add("EURUSD=X", calendar="24/7")
    today = datetime.now(UTC).date()
    start = int(at(str(today)).timestamp())
    period = {"start": start, "end": start + 86_400, "gmtoffset": 0, "timezone": "UTC"}
    periods = dict.fromkeys(("pre", "regular", "post"), period)
    yahoo.meta = {"instrumentType": "CURRENCY", "currentTradingPeriod": periods}
    loft.sync("yahoo", "EURUSD=X", today - timedelta(2), today, calendar="24/7")
    assert loft.bars("EURUSD=X")["time"].max() == today - timedelta(1)


def serve_hours(market, hours):
    """Each hour opens at its number, and closes one higher."""
    rows = [(hour, n, n + 1, n, n + 1, 0) for n, hour in enumerate(hours, 1)]
    market.between = lambda _s, _m, start, end: [row for row in rows if start <= row[0] <= end]


def test_a_currencys_quotes_after_fridays_close_make_no_saturday(loft, market, yahoo):
    market.add("EURUSD=X", calendar="FX")
    serve_hours(market, [at(f"2024-{t}:00") for t in ("05-31 20", "05-31 21", "06-02 23")])
    loft.sync("yahoo", "EURUSD=X", "2024-05-31", interval="1h")
    days = loft.bars("EURUSD=X", interval="1d").select("time", "close")
    assert days.rows() == [(day("2024-05-31"), 2), (day("2024-06-03"), 4)]


def test_an_indexs_first_day_is_whole_though_only_the_reply_names_its_market(loft, market, yahoo):
    market.add("^N225")
    yahoo.meta = {"instrumentType": "INDEX", "exchangeTimezoneName": "Asia/Tokyo"}
    serve_hours(market, [at(f"2024-06-0{on} 0{hour}:00") for on in (6, 7) for hour in range(6)])
    loft.sync("yahoo", "^N225", "2024-06-06", interval="1h")
    assert loft.bars("^N225", interval="1d").select("open", "close").rows() == [(1, 7), (7, 13)]


def test_a_mend_is_explained_and_a_fix_undoes_it(loft, market, yahoo):
    market.add("AAA")
    last, daily = day("2024-06-07"), market.daily
    close, traded = daily("AAA")[-1][4], int(at("2024-06-07 20:00").timestamp())
    yahoo.meta = {"currency": "GBp", "regularMarketTime": traded, "regularMarketPrice": close}
    market.daily = lambda *days: [
        (on, *(price / (100 if on == last else 1) for price in prices), volume)
        for on, *prices, volume in daily(*days)
    ]
    loft.sync("yahoo", "AAA", "2024-06")
    assert closes(loft, "AAA")[-1] == pytest.approx(close)
    assert "prices on 2024-06-07 multiplied by 100" in str(loft.explain("AAA", last))
    loft.fix("AAA", last, low=close / 100, close=close / 100, note="it did collapse")
    loft.sync()
    assert closes(loft, "AAA")[-1] == close / 100


def test_a_huge_dividend_that_leaves_the_price_unmoved_is_a_question(loft, market, yahoo):
    market.add("AAA").dividends[day("2024-05-10")] = 200
    yahoo.meta = {"currency": "GBp"}
    ((_, question),) = failing(loft.sync, "yahoo", "AAA", "2024-04").questions
    assert actions(loft) == [] and loft.check().frame["kind"].to_list() == ["disputed action"]
    loft.sync(**question.choices[0].options)
    assert [row[3] for row in actions(loft)] == [2] and loft.check().ok


def test_days_synced_on_the_morning_of_a_split_are_not_taken_to_hold_it(loft, market, yahoo):
    ex_date, market.now = day("2024-06-10"), at("2024-06-10 15:00")
    market.add("AAA").splits[ex_date], market.split_since = 4, lambda *_: 1
    loft.sync("yahoo", "AAA", "2024-06-03")
    loft.write_actions(pl.DataFrame({"symbol": ["AAA"], "ex_date": [ex_date], "split": [4]}))
    market.now += timedelta(1)
    answering(loft.sync)
    right = [
        bar[4] / (4 if bar[0] < ex_date else 1) for bar in market.daily("AAA", day("2024-06-03"))
    ]
    assert closes(loft, "AAA") == pytest.approx(right[:-1])


def test_a_small_split_that_is_applied_before_the_open_is_not_applied_again(loft, market, yahoo):
    ex_date, market.now = day("2024-06-10"), at("2024-06-08 05:00")
    company = market.add("AAA", listed=day("2024-06-03"))
    # The share falls on the ex-date by as much again as the split takes off.
    days = [day("2024-06-03") + timedelta(n) for n in (0, 1, 2, 3, 4, 7)]
    bars = [(on, *[105.0 if on < ex_date else 95.0] * 4, 1000) for on in days]
    market.daily = lambda *_: [bar for bar in bars if bar[0] < market.now.date()]
    loft.sync("yahoo", "AAA", "2024-06-03")
    market.split_since = lambda _, on: 1.05 if on < ex_date else 1
    for hour in (11, 12):
        market.now = at(f"2024-06-10 {hour}:00")
        loft.sync()
    company.splits[ex_date], market.now = 1.05, at("2024-06-11 05:00")
    loft.sync()
    assert closes(loft, "AAA") == pytest.approx([100] * 5 + [95])


def test_an_hour_outside_its_days_range_does_not_lack_a_small_split(loft, market, yahoo):
    market.add("AAA").splits[day("2024-06-06")] = 1.05
    loft.sync("yahoo", "AAA", "2024-06-04")
    between, stray = market.between, at("2024-06-05 19:30")
    close = market.daily("AAA", stray.date())[0][4]
    market.between = lambda *span: [
        (stray, *[close * 1.05] * 4, 1) if bar[0] == stray else bar for bar in between(*span)
    ]
    assert "mended" not in loft.sync("yahoo", "AAA", "2024-06-04", interval="1h").summary()
    assert closes(loft, "AAA", interval="1h")[13] == pytest.approx(close)


def test_a_1_for_100_split_that_is_not_listed_yet_is_no_change_of_unit(loft, market, yahoo):
    market.add("AAA").splits[day("2024-06-10")] = 0.01
    loft.sync("yahoo", "AAA", "2024-06-03")
    before, market.now = closes(loft, "AAA"), at("2024-06-10 07:00")
    assert "100 times the stored ones" in failing(loft.sync).failures["AAA"]
    assert closes(loft, "AAA") == before
    market.now += timedelta(1)
    loft.sync()
    assert closes(loft, "AAA")[:-1] == pytest.approx([100 * close for close in before])


def test_old_hours_that_lack_a_split_are_mended_by_the_stored_days(loft, market, yahoo):
    market.add("AAA").splits[day("2024-06-05")] = 3
    loft.sync("yahoo", "AAA", "2024-05-28")
    market.split_since = lambda *_: 1
    loft.sync("yahoo", "AAA", "2024-05-20", interval="1h")
    hours = market.intraday("AAA", 60, day("2024-05-20"))
    right = [bar[4] / (3 if bar[0] < at("2024-06-05") else 1) for bar in hours]
    assert closes(loft, "AAA", interval="1h") == pytest.approx(right)


def test_a_real_split_whose_step_comes_a_day_early(loft, market, yahoo, shared, tmp_path):
    path = shared / "faults/replies/yahoo/4063-T-1d-bad-stock-split.csv"
    real = pl.read_csv(path).select(
        pl.col("Date").str.head(10).str.to_date(), pl.nth(1, 2, 3, 4, 6)
    )
    rows, market.now = real.reverse().rows(), at("2023-03-29 20:00")
    company = market.add("4063.T", listed=day("2023-01-04"))
    market.daily = lambda *_: [row for row in rows if row[0] <= market.now.date()]
    market.split_since = lambda *_: 1
    loft.sync("yahoo", "4063.T", "2023-03")
    company.splits[day("2023-03-30")], market.now = 5, at("2023-04-15 05:00")
    answering(loft.sync)
    loft.sync()
    right = [row[4] / (5 if row[0] < day("2023-03-29") else 1) for row in rows]
    assert closes(loft, "4063.T") == pytest.approx(right)
    first = tickloft.open(tmp_path / "first")
    answering(first.sync, "yahoo", "4063.T", "2023-03")
    assert closes(first, "4063.T") == pytest.approx(right)


@pytest.mark.parametrize("kind", ["CRYPTOCURRENCY", "INDEX"])
def test_only_shares_and_funds_are_mended(loft, market, yahoo, kind):
    market.add("AAA")
    yahoo.meta = {"currency": "GBp", "instrumentType": kind}
    sent = {day("2024-06-05"): 70, day("2024-06-06"): 0.7, day("2024-06-07"): 70}
    market.daily = lambda *_: [(on, *[price] * 4, 1) for on, price in sent.items()]
    loft.sync("yahoo", "AAA", "2024-06-05")
    assert closes(loft, "AAA") == [70, 0.7, 70]


def test_a_real_currencys_stale_closes_are_found(loft, market, yahoo, shared):
    chart = json.loads((shared / "faults/replies/yahoo/chart_EURUSD_1d.json").read_text())
    yahoo.answer = lambda _: Reply(chart)
    loft.sync("yahoo", "EURUSD=X", "2020-01-01", "2020-01-03")
    assert "stale close" in loft.check().frame["kind"]


def test_a_currencys_closes_are_mended_by_its_hours(loft, market, yahoo):
    market.add("EURUSD=X", calendar="FX")
    loft.sync("yahoo", "EURUSD=X", "2024-04")
    assert loft.check().frame["kind"].to_list() == ["stale close"]
    loft.sync("yahoo", "EURUSD=X", "2024-04", interval="1h")
    loft.sync("yahoo", "EURUSD=X", "2024-04")
    days = market.days("EURUSD=X", day("2024-04-01"))
    right = [market.intraday("EURUSD=X", 60, on, on)[-1][4] for on in days]
    assert closes(loft, "EURUSD=X") == right
    assert "those of the stored 1h bars" in str(loft.explain("EURUSD=X", days[0]))
    assert loft.sync("yahoo", "EURUSD=X", "2024-04").versions == []


def test_a_refused_download_is_told_a_remedy_that_a_sync_has(loft, market, yahoo):
    company = market.add("AAA")
    loft.sync("yahoo", "AAA", "2024-05")
    company.revised = {on: 9 * on.day for on in market.days("AAA")}
    cause = failing(loft.sync).failures["AAA"]
    assert "`delete` it and sync again" in cause and "replace" not in cause

"""Where two writes of an adjusted series meet, each action counts exactly once."""

from datetime import UTC, date, datetime, timedelta
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.read.frames import daily
from tests.write.adjusted import downloads
from tests.write.adjusted.downloads import PRICES, true_history, write
from tickloft import TickloftError
from tickloft.errors import ConflictError

LAST = 8  # the days end before January's holiday


def traded(dividends=(), splits=()):
    """A history in whole cents, with a dividend of 1 or a given split on some days."""
    truth = true_history(5, LAST + 1)
    truth["Dividends"] = [float(day in dividends) for day in range(LAST + 1)]
    truth["Stock Splits"] = [dict(splits).get(day, 1.0) for day in range(LAST + 1)]
    level = (97.13 + 0.07 * np.arange(LAST + 1)) / truth["Stock Splits"].cumprod()
    for name, offset in zip(PRICES, (-0.11, 0.23, -0.29, 0), strict=True):
        truth[name] = (level + offset).round(2)
    return truth


def assert_as_last_download(loft, truth):
    expected = downloads.history(truth, 0, LAST)["Close"].to_list()
    assert loft.bars(adjust="all")["close"].to_list() == pytest.approx(expected, rel=2e-4)


def closes(loft):
    return pytest.approx(loft.bars(adjust="all")["close"].to_list())


def action(loft, day, **amount):
    loft.write_actions(pl.DataFrame({"symbol": "AAA", "ex_date": date(2024, 6, day), **amount}))


def answered(attempt, **answer):
    """Make a write that must be asked about, and give it one of the answers on offer."""
    with pytest.raises(ConflictError) as asked:
        attempt()
    assert answer in [choice.options for choice in asked.value.choices]
    attempt(**answer)


@pytest.mark.parametrize("digits", [2, 9])
@pytest.mark.parametrize("nightly", [False, True])
def test_parts_or_nights_are_asked_about_once_whatever_their_digits(loft, nightly, digits):
    truth = traded([4], {7: 2})
    first, second, third = (
        partial(
            loft.write_bars,
            downloads.history(truth, at, at + 2 if nightly else LAST)[:3].round(digits),
            symbol="AAA",
        )
        for at in (0, 3, 6)
    )
    first()
    answered(second, **({"adjusted_to": "last"} if nightly else {"append": True}))
    third()
    assert_as_last_download(loft, truth)


def upcoming(closes, first, **columns):
    """Bars of days to come, which stand for bars that are written on their own evening."""
    days = [date.today() + timedelta(3 + first + n) for n in range(len(closes))]
    return pl.DataFrame({"time": days, "symbol": "AAA", "close": closes, **columns})


def test_bars_that_were_written_before_an_ex_date_need_no_question(loft):
    options = {"basis": "all", "calendar": "24/7", "interval": "1d"}
    loft.write_bars(upcoming([100.0, 100], 0, dividend=0.0), **options)
    loft.write_bars(upcoming([98.0], 2, dividend=2.0), **options)
    assert closes(loft) == [98] * 3


def test_the_answer_of_one_download_does_not_reach_days_that_came_after_it(loft):
    options = {"basis": "all", "calendar": "24/7", "interval": "1d"}
    loft.write_bars(upcoming([100.0], 0), **options)
    answered(partial(loft.write_bars, upcoming([100.0], 1), **options), append=True)
    with pytest.raises(ConflictError, match="overlap"):
        loft.write_bars(upcoming([98.0], 2), **options)


def test_a_backfill_is_asked_about_although_top_ups_were_answered(loft, tmp_path):
    truth = traded([4])
    write(loft, downloads.history(truth, 3, LAST), tmp_path, adjusted_to="last")
    answered(partial(write, loft, downloads.history(truth, 0, 2), tmp_path), adjusted_to="last")
    assert_as_last_download(loft, truth)


def test_bars_that_prove_to_hold_a_later_action_end_the_answer_of_separate_downloads(loft):
    loft.write_bars(daily([100, 200], dividend=0), basis="all", adjusted_to="last")
    loft.write_bars(daily([99, 198], dividend=0), basis="all")
    later = partial(loft.write_bars, daily([198], "2024-06-05", dividend=2), basis="all")
    answered(later, append=True)
    assert closes(loft) == [99, 198, 198]


def test_intraday_top_ups_are_rebased_by_their_listed_actions(loft):
    hours = [datetime(2024, 6, day, hour, 30, tzinfo=UTC) for day in (3, 4) for hour in (13, 14)]
    bars = pl.DataFrame({"time": hours, "close": [100.0, 100, 49, 49], "split": [0, 0, 2, 0]})
    bars = bars.with_columns(dividend=pl.col("split") / 2)
    write_bars = partial(loft.write_bars, symbol="AAA", interval="1h", basis="all")
    write_bars(bars[:2], calendar="XNYS")
    answered(partial(write_bars, bars[2:]), adjusted_to="last")
    assert loft.bars(interval="1h")["close"].to_list() == [49] * 4


def test_a_dividend_needs_the_close_before_it(loft, tmp_path):
    truth = traded([4])
    write(loft, downloads.history(truth, 0, 3)[:3], tmp_path, adjusted_to=truth.index[3].date())
    with pytest.raises(ConflictError, match="close before the dividend"):
        write(loft, downloads.history(truth, 4, LAST), tmp_path)


def test_a_corrected_typo_is_a_question_and_rescales_nothing(loft):
    loft.write_bars(daily([100, 101, 10.2]), basis="splits")
    later = daily([102, 103], "2024-06-05")
    answered(partial(loft.write_bars, later, basis="splits"), append=True)
    assert closes(loft) == [100, 101, 102, 103]


def test_an_older_download_leaves_the_finished_bar(loft):
    early = daily([200, 201]).with_columns(open=199.0)
    loft.write_bars(early, basis="all")
    loft.write_bars(daily([205, 206], "2024-06-04").with_columns(open=199.0), basis="all")
    assert loft.write_bars(early, basis="all").version is None
    assert closes(loft) == [200, 205, 206]


def test_rescaled_bars_of_no_stated_basis_are_a_question(loft):
    loft.write_bars(daily([200, 202]).with_columns(low=190.0))
    later = daily([199.98, 200], "2024-06-04").with_columns(low=188.1)
    answered(partial(loft.write_bars, later), basis="all", adjusted_to="last")
    assert closes(loft) == [198, 199.98, 200]


def test_a_split_adjusted_dividend_that_came_before_its_bars_outlasts_a_replace(loft):
    paid = pl.DataFrame({"symbol": "AAA", "ex_date": date(2024, 6, 4), "dividend": 1})
    loft.write_actions(paid, basis="splits")
    loft.write_bars(daily([100, 99, 99]), basis="splits")
    loft.write_bars(daily([50, 49.5, 49.5, 49.5]), basis="splits", replace=True)
    assert closes(loft) == [49.5] * 4


def test_a_very_large_dividend_shows_in_a_shared_bar_with_the_same_volume(loft, tmp_path):
    truth = traded([4])
    truth.loc[truth.index[4:], PRICES] -= 40
    truth["Dividends"] *= 40
    old = downloads.download(truth, 0, 3)
    write(loft, old, tmp_path)
    stranger = downloads.download(truth.assign(Volume=truth["Volume"] * 1.1), 3, LAST)
    with pytest.raises(ConflictError, match="another instrument"):
        write(loft, stranger, tmp_path)
    write(loft, downloads.download(truth, 3, LAST), tmp_path)
    assert_as_last_download(loft, truth)
    assert write(loft, old, tmp_path).version is None


@pytest.mark.parametrize("amount", [{"dividend": 1}, {"split": 1.1}, None])
def test_adjusted_bars_do_not_overwrite_the_raw_ones(loft, amount):
    raw = [100, 100, 99, 99, 99, 99]
    vendors = {} if amount else {"adj_close": [99.0] * 6}
    loft.write_bars(daily(raw, **vendors), basis="raw")
    if amount:
        action(loft, 5, **amount)
    for rows in (slice(1, 2), slice(None)):
        with pytest.raises(ConflictError, match="adjusted for later actions"):
            loft.write_bars(loft.bars(adjust="all")[rows])
    loft.write_bars(daily([99.5], "2024-06-04"))
    assert loft.bars()["close"].to_list() == [100, 99.5, *raw[2:]]


@pytest.mark.parametrize(
    ("basis", "old"), [("splits", [100, 99, 99]), (None, [100, 99, 99]), (None, [100, 99, 49.5])]
)
def test_a_dividend_keeps_its_size_when_replaced_bars_hold_an_unlisted_split(loft, basis, old):
    loft.write_bars(daily(old), basis=basis)
    action(loft, 4, dividend=1)
    loft.write_bars(daily([50, 49.5, 49.5, 49.5]), basis="splits", replace=True)
    assert closes(loft) == [49.5] * 4


def test_a_split_adjusted_dividend_from_before_a_rebase_waits_for_the_split(loft):
    paid = pl.DataFrame({"symbol": "AAA", "ex_date": date(2024, 6, 4), "dividend": 1})
    loft.write_bars(daily([100, 99, 99]), basis="splits")
    loft.write_actions(paid, basis="splits")
    loft.write_bars(daily([49.5] * 3, "2024-06-04"), basis="splits")
    with pytest.raises(ConflictError, match="write that split first"):
        loft.write_actions(paid, basis="splits")
    action(loft, 6, split=2)
    loft.write_actions(paid, basis="splits")
    assert closes(loft) == [49.5] * 4
    loft.fix("AAA", "2024-06-04", dividend=1.5, note="three times as much")
    assert 1.5 in loft.table("actions")["amount"]


@pytest.mark.parametrize(("kind", "amount", "day"), [("dividend", 25, 7), ("split", 1.25, 2)])
def test_a_file_that_moves_an_action_and_adds_no_bar_counts_it_once(loft, kind, amount, day):
    def prices(days, on):
        return daily([100] * days, **{kind: [amount * float(n == on) for n in range(days)]})

    loft.write_bars(prices(9, on=1), basis="raw")
    loft.write_bars(prices(9, on=day), basis="raw")
    assert loft.write_bars(prices(9, on=1), basis="raw").version is None
    report = loft.write_bars(prices(2, on=1), basis="raw")
    assert (report.version, "newer download withdrew it" in report.notes[-1]) == (None, True)
    assert loft.table("actions")["ex_date"].to_list() == [prices(9, on=day)["time"][day]]


def test_yahoos_own_history_written_year_by_year_stays_as_it_is(loft, shared):
    real = pd.read_csv(shared / "files/pairs/adjusted/yahoo_AAPL.csv.gz")
    real.index = pd.to_datetime(real.pop("Date"), utc=True).dt.tz_convert("America/New_York")
    real[PRICES] = real[PRICES].mul(real.pop("Adj Close") / real["Close"], axis=0)
    real = real.round(dict.fromkeys(PRICES, 2))
    for year in range(2017, 2022):
        loft.write_bars(real.loc[str(year)], symbol="AAPL", append=year == 2018)
    assert closes(loft) == real.loc["2017":"2021", "Close"].to_list()


@pytest.mark.parametrize("truth", [traded([3, 6]), traded([3], {6: 2})])
def test_a_folder_of_nightly_files_is_rebased(loft, tmp_path, truth):
    (folder := tmp_path / "nights").mkdir()
    for night in range(LAST + 1):
        rows = downloads.history(truth, night, night)
        rows.to_csv(folder / f"{night}.csv")
    loft.import_files(folder, symbol="AAA", interval="1d", adjusted_to="last")
    assert_as_last_download(loft, truth)


@pytest.mark.parametrize(
    "form", [downloads.history, downloads.history_unadjusted, downloads.tiingo_csv]
)
def test_a_top_up_that_skips_a_session_waits_for_it(loft, tmp_path, form):
    truth = traded([4])
    version = write(loft, form(truth, 0, 3), tmp_path, adjusted_to="last").version
    with pytest.raises(TickloftError, match="write the days between first"):
        write(loft, form(truth, 5, LAST), tmp_path)
    assert write(loft, form(truth, 4, 4), tmp_path).version == version + 1
    write(loft, form(truth, 5, LAST), tmp_path)
    assert_as_last_download(loft, truth)


@pytest.mark.parametrize(
    ("calendar", "eve", "after"),
    [(None, "2024-07-03", "2024-07-05"), ("XLON", "2024-08-23", "2024-08-27")],
)
def test_a_holiday_is_no_skipped_session(loft, calendar, eve, after):
    loft.write_bars(daily([100], eve, dividend=0), basis="all", calendar=calendar, interval="1d")
    loft.write_bars(daily([99], after, dividend=1), basis="all", interval="1d", adjusted_to="last")
    assert closes(loft) == [99, 99]


def test_deleted_bars_come_back_without_their_dividend_counting_again(loft, tmp_path):
    truth = traded([4, 7])
    write(loft, downloads.history(truth, 0, 5), tmp_path)
    loft.delete("AAA", start=truth.index[3].date(), end=truth.index[5].date())
    write(loft, downloads.history(truth, 3, LAST), tmp_path, adjusted_to="last")
    assert_as_last_download(loft, truth)


def test_nights_that_are_written_again_after_a_delete_are_rebased_again(loft, tmp_path):
    truth = traded([4])
    for _ in range(2):
        write(loft, downloads.history(truth, 0, 3), tmp_path)
        write(loft, downloads.history(truth, 4, LAST), tmp_path, adjusted_to="last")
        assert_as_last_download(loft, truth)
        loft.delete("AAA", start="2024")


def test_a_dividend_that_the_vendor_lists_a_day_late_is_applied_once(loft, tmp_path):
    write(loft, downloads.history(traded(), 0, 4), tmp_path)
    late = downloads.history(traded([4]), 4, LAST)
    write(loft, late, tmp_path)
    assert_as_last_download(loft, traded([4]))
    assert write(loft, late, tmp_path).version is None


def test_a_close_that_was_still_moving_is_not_taken_for_a_dividend(loft):
    days = [date.today() + timedelta(n) for n in (-9, 2, 3)]
    bars = {"symbol": "AAA", "basis": "all", "interval": "1d"}
    loft.write_bars(pl.DataFrame({"time": days[:2], "close": [100, 100]}), **bars)
    with pytest.raises(ConflictError, match="one more bar"):
        loft.write_bars(pl.DataFrame({"time": days[1:], "close": [98, 97]}), **bars)
    loft.write_bars(pl.DataFrame({"time": days, "close": [100, 98, 97]}), **bars)
    assert closes(loft) == [100, 98, 97]


@pytest.mark.parametrize("first", [0, 4])
@pytest.mark.parametrize("form", [downloads.history, downloads.history_unadjusted])
def test_a_rename_joins_two_downloads_on_one_scale(loft, form, first):
    truth = traded([5], {7: 2})
    loft.write_bars(form(truth, 0, 3), symbol="OLD", adjusted_to="last")
    loft.write_bars(form(truth, first, LAST), symbol="NEW")
    loft.rename("OLD", "NEW", on=truth.index[4].date())
    assert_as_last_download(loft, truth)


def test_a_rename_refuses_downloads_that_it_cannot_compare(loft):
    loft.write_bars(daily([200, 202], symbol="OLD"), basis="splits")
    loft.write_bars(daily([101, 102], "2024-06-05", symbol="NEW"), basis="splits")
    with pytest.raises(ConflictError, match="first import a download of NEW that overlaps"):
        loft.rename("OLD", "NEW", on="2024-06-05")
    loft.write_bars(daily([100, 101, 101], symbol="NEW"), basis="splits")
    loft.rename("OLD", "NEW", on="2024-06-05")
    assert closes(loft) == [100, 101, 101, 102]


def test_dividends_as_paid_keep_their_size_through_a_split_that_nobody_lists(loft):
    loft.write_bars(daily([100, 99, 99, 99]), basis="splits")
    action(loft, 4, dividend=3)
    action(loft, 5, split=3)
    loft.write_bars(daily([49.5] * 3, "2024-06-05"), basis="splits")
    assert closes(loft) == [49.5] * 5


def test_one_shared_bar_shows_that_prices_taken_as_raw_were_split(loft):
    loft.write_bars(daily([100, 102]).with_columns(high=104.0))
    with pytest.raises(ConflictError, match="as if rescaled"):
        loft.write_bars(daily([51, 52], "2024-06-04").with_columns(high=52.0))
    assert closes(loft) == [100, 102]


@pytest.mark.parametrize(
    ("first", "second", "day"),
    [
        ({"factor": 0.91}, {"split": 1.1}, 5),
        ({"factor": 0.91}, {"dividend": 10}, 5),
    ],
)
def test_one_event_from_two_sources_counts_once(loft, first, second, day):
    loft.write_bars(daily([110, 110, 100]), basis="raw")
    action(loft, day, **first)
    action(loft, 5, **second)
    assert closes(loft) == [100, 100, 100]
    loft.fix("AAA", "2024-06-05", **first, note="a spin-off on the same day")
    assert closes(loft) == [91, 91, 100]


@pytest.mark.parametrize(
    ("first", "second"),
    [({"split": 1.1}, {"split": 1.1}), ({"dividend": 0.205}, {"dividend": 0.21})],
)
def test_an_action_like_one_of_the_day_before_is_a_question(loft, first, second):
    action(loft, 4, **first)
    with pytest.raises(ConflictError, match="one like it is stored for 2024-06-04"):
        action(loft, 5, **second)
    assert loft.table("actions")["ex_date"].dt.day().to_list() == [4]


def test_equal_splits_days_apart_are_two_in_one_list_and_a_question_in_two(loft):
    days = [date(2024, 6, 5), date(2024, 6, 10)]
    twice = pl.DataFrame({"symbol": "AAA", "ex_date": days, "split": 1.1})
    loft.write_actions(twice[0])
    answered(partial(loft.write_actions, twice[1]), append=True)
    (note,) = loft.write_actions(twice.with_columns(symbol=pl.lit("BBB"))).notes
    assert note == "BBB has equal splits on 2024-06-05 and 2024-06-10, and both count"
    assert sorted(loft.table("actions")["ex_date"]) == sorted(days * 2)


def test_a_newer_download_withdraws_a_dividend_and_an_older_one_does_not(loft):
    def prices(days, paid):
        return daily([100] * days, dividend=[25 * (day == paid) for day in range(days)])

    loft.write_bars(prices(7, paid=1))
    assert "2024-06-04 is no longer listed" in loft.write_bars(prices(8, paid=6)).notes[0]
    assert closes(loft) == [80] * 6 + [100] * 2
    assert loft.write_bars(prices(7, paid=None)).version is None


@pytest.mark.parametrize("moved", [False, True])
def test_a_vendors_second_equal_split_is_the_first_only_if_that_is_gone(loft, tmp_path, moved):
    write(loft, downloads.history_unadjusted(traded(splits={1: 2}), 0, 1), tmp_path)
    splits = {2: 2} if moved else {1: 2, 2: 2}
    write(loft, downloads.history_unadjusted(traded(splits=splits), 0, LAST), tmp_path)
    assert loft.table("actions")["ex_date"].dt.day().to_list() == [2 + day for day in splits]


def test_a_correction_whose_close_looks_adjusted_by_chance_is_stored(loft):
    times = [date(2024, 4, 1), date(2024, 4, 2)]
    bars = pl.DataFrame({"time": times, "open": 101.0, "high": 102.0, "low": 98.0, "close": 100.0})
    loft.write_bars(bars, symbol="A")
    loft.write_actions({"symbol": ["A"], "ex_date": times[1:], "dividend": [1.0]})
    loft.write_bars(bars.head(1).with_columns(close=99.01), symbol="A", interval="1d")
    assert loft.bars()["close"].to_list() == [99.01, 100]


@pytest.mark.parametrize("answer", [{"append": True}, {"adjusted_to": "last"}])
def test_a_rename_asks_whether_the_old_tickers_bars_hold_a_later_split(loft, answer):
    loft.write_bars(daily([200, 202], symbol="OLD"), basis="splits")
    loft.write_bars(daily([101, 102], "2024-06-05", symbol="NEW", split=[1, 2]), basis="splits")
    answered(partial(loft.rename, "OLD", "NEW", on="2024-06-05"), **answer)
    assert closes(loft) == [*([200, 202] if "append" in answer else [100, 101]), 101, 102]


@pytest.mark.parametrize(
    ("form", "first"), [(downloads.history, 2), (downloads.history_unadjusted, 3)]
)
def test_filling_a_hole_that_hid_a_dividend_is_a_question(loft, tmp_path, form, first):
    truth = traded([4])
    write(loft, form(truth, 0, 2), tmp_path)
    write(loft, form(truth, 6, LAST), tmp_path, append=True)
    with pytest.raises(ConflictError, match="fills a hole with a dividend"):
        write(loft, form(truth, first, 5), tmp_path)
    write(loft, form(truth, 0, LAST), tmp_path)
    assert_as_last_download(loft, truth)


def test_a_corrected_close_is_no_proof_against_a_list_without_actions(loft):
    def rows(prices, first):
        return daily(prices, first, dividend=0.0).drop("open", "high", "low")

    loft.write_bars(rows([100, 101, 102, 103], "2024-06-03"), basis="all")
    later = rows([101.5, 103.4, 104], "2024-06-05")
    answered(partial(loft.write_bars, later, basis="all"), append=True)
    assert closes(loft) == [100, 101, 101.5, 103.4, 104]


@pytest.mark.parametrize(("split", "first"), [(2, "2024-05-31"), (1.05, "2024-06-05")])
def test_rows_that_may_be_cut_from_a_later_download_are_a_question(loft, split, first):
    loft.write_bars(daily([212, 214], split=1), basis="splits", adjusted_to="2024-06-04")
    with pytest.raises(ConflictError, match="whether just one side holds"):
        loft.write_bars(daily([210 / split], first, split=1), basis="splits")
    prices = [price / split for price in (210, 212, 214, 210)]
    loft.write_bars(daily(prices, "2024-05-31", volume=1000 * split, split=1), basis="splits")
    assert closes(loft) == prices


def test_a_crash_on_a_real_night_is_no_question(loft):
    options = {"basis": "splits", "calendar": "24/7", "interval": "1d"}
    loft.write_bars(upcoming([100.0], -5, split=1), **options)
    loft.write_bars(upcoming([50.0], -4, split=1), **options)
    assert closes(loft) == [100, 50]


@pytest.mark.parametrize("vendor", ["yahoo", None])
def test_a_dividend_whose_factor_depends_on_an_unknown_formula_needs_an_overlap(loft, vendor):
    def write_bars(prices, first, **paid):
        rows = daily(prices, first, **paid)
        if vendor:
            rows = pd.DataFrame(
                dict.fromkeys(PRICES, prices), pd.DatetimeIndex(rows["time"], name="Date")
            )
            rows = rows.assign(Volume=9, Dividends=paid["dividend"], **{"Stock Splits": 0})
        loft.write_bars(rows, symbol="AAA", interval="1d", basis="all", adjusted_to="last")

    write_bars([100.0, 100], "2024-06-03", dividend=0.0)
    if vendor:
        write_bars([84.0], "2024-06-05", dividend=20.0)
        assert closes(loft) == [80, 80, 84]
        return
    with pytest.raises(ConflictError, match=r"by 0.8 or 0.807692.*`factor`"):
        write_bars([84.0], "2024-06-05", dividend=20.0)
    action(loft, 5, factor=84 / 104)
    write_bars([84.0], "2024-06-05", dividend=20.0)
    assert closes(loft) == [8400 / 104, 8400 / 104, 84]


def test_one_vendors_files_of_two_exchanges_stay_apart(loft, tmp_path):
    def bars_of(day, exchange):
        (path := tmp_path / f"{day}.csv").write_text(
            "symbol,series,timestamp,open,high,low,close,tottrdqty,exchange\n"
            f"TCS,EQ,0{day}-JUN-2024,9,9,9,9,100,{exchange}\n"
        )
        loft.import_files(path)

    bars_of(3, "NSE")
    with pytest.raises(TickloftError, match="the exchange BSE, but it has NSE"):
        bars_of(4, "BSE")
    bars_of(5, "NSE")
    assert loft.table("series")["vendor"].to_list() == ["nse"]
    assert loft.bars()["time"].dt.day().to_list() == [3, 5]


def test_a_dividend_that_came_with_a_bar_under_way_is_measured_by_the_finished_one(loft):
    def write_bars(close):
        rows = daily([100.0, close], adj_close=[97.0, close], dividend=[0, 3])
        loft.write_bars(rows.with_columns(open=99.0), basis="splits")

    write_bars(99.5)
    write_bars(98.0)
    assert closes(loft) == [100 * 98 / 101, 98]

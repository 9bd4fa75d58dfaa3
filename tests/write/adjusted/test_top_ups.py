"""Downloads taken on different days give what a single last download gives."""

import os
from datetime import date
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest

import tickloft
from tests.read.frames import daily
from tests.write.adjusted import downloads
from tests.write.adjusted.downloads import true_history, write
from tickloft import TickloftError
from tickloft.errors import ConflictError

WITH_ACTIONS = [downloads.history, downloads.history_unadjusted, downloads.tiingo_csv]
FORMS = [*WITH_ACTIONS, downloads.download, downloads.yahoo_csv]
SEEDS = range(int(os.environ.get("TICKLOFT_TOP_UP_SEEDS", "1")))
EVERY_OVERLAP = list(product(FORMS, [0, 1, 10]))
SOME_OVERLAPS = list(zip(FORMS, [0, 1, 0, 0, 10], strict=True))
LAST = 59


def closes(loft, adjust="all"):
    return pytest.approx(loft.bars(adjust=adjust)["close"].to_list(), rel=1e-9)


def assert_same_story(loft, form, truth, folder):
    once = tickloft.open(folder / "once")
    write(once, form(truth, 0, LAST), folder)
    for adjust in ("all", "none"):
        got, expected = (one.bars(adjust=adjust) for one in (loft, once))
        for name in expected.drop("time", "symbol").columns:
            assert got[name].to_list() == pytest.approx(expected[name].to_list(), rel=2e-5), name


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("form", "overlap"), EVERY_OVERLAP if len(SEEDS) > 1 else SOME_OVERLAPS)
def test_top_ups_give_a_single_last_download(loft, tmp_path, form, overlap, seed):
    seed = [seed, overlap, FORMS.index(form)]
    truth, random = true_history(seed), np.random.default_rng(seed)
    # Most nights fall on an action or just before one, which is where top-ups go wrong.
    eventful = np.flatnonzero((truth["Dividends"] > 0) | (truth["Stock Splits"] != 1))
    nights = random.choice(eventful, 4)
    nights = sorted({*nights, *(nights[:2] - 1), random.integers(LAST), LAST})
    taken = [form(truth, 0, nights[0])]
    write(loft, taken[0], tmp_path)
    asked = 0
    for stored, night in pairwise(nights):
        rows = form(truth, max(stored + 1 - overlap, 0), night)
        if not overlap and form not in WITH_ACTIONS:
            before = loft.bars()
            with pytest.raises(TickloftError, match=r"(?s)overlap.*append"):
                write(loft, rows, tmp_path)
            assert loft.bars().equals(before)
            rows = form(truth, stored, night)
        try:
            write(loft, rows, tmp_path)
        except TickloftError:
            asked += 1
            write(loft, rows, tmp_path, adjusted_to="last")
        taken.append(rows)
    assert asked <= (not overlap)
    assert_same_story(loft, form, truth, tmp_path)
    for rows in (taken[0], taken[len(taken) // 2], taken[-1]):
        assert write(loft, rows, tmp_path).version is None


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("form", FORMS[:2])
def test_a_backfill_from_a_later_download_joins_the_stored_scale(loft, tmp_path, form, seed):
    truth = true_history(seed)
    for rows in (form(truth, 25, 40), form(truth, 0, LAST)[:26], form(truth, 40, LAST)):
        write(loft, rows, tmp_path)
    assert_same_story(loft, form, truth, tmp_path)


@pytest.mark.parametrize("form", [downloads.history, downloads.download])
def test_parts_of_one_download_are_left_as_they_are(loft, tmp_path, form):
    truth = true_history(3)
    whole = form(truth, 0, LAST)
    for part in (whole[20:40], whole[40:], whole[:20]):
        assert write(loft, part, tmp_path, append=True).notes == []
    assert_same_story(loft, form, truth, tmp_path)


@pytest.mark.parametrize("nightly", [False, True])
def test_files_of_one_import_are_one_download_or_several_as_the_user_says(loft, tmp_path, nightly):
    truth, form = true_history(4), downloads.history_unadjusted
    (folder := tmp_path / "files").mkdir()
    for first in range(0, LAST, 10):
        rows = form(truth, first, first + 9 if nightly else LAST)[:10]
        rows.to_csv(folder / f"{first:02}.csv")
    with pytest.raises(tickloft.ImportFailedError) as failed:
        loft.import_files(folder, symbol="AAA")
    (choices,) = {str(error.choices) for error in failed.value.report.failures.values()}
    answer = {"adjusted_to": "last"} if nightly else {"append": True}
    assert str(answer) in choices
    loft.import_files(folder, symbol="AAA", **answer)
    assert_same_story(loft, form, truth, tmp_path)


def test_a_split_rescales_fixes_and_dividends_in_the_same_version(loft):
    loft.write_bars(daily([200, 196, 9], dividend=[0, 4, 0], split=0), basis="splits")
    before = loft.fix("AAA", "2024-06-05", close=202, open=202, high=202, low=202, note="x").version
    report = loft.write_bars(
        daily([100], "2024-06-06", split=2), basis="splits", adjusted_to="last"
    )
    assert (report.version, report.rows_stored) == (before + 1, 1)
    assert "AAA (prices x 0.5)" in report.notes[0]
    assert loft.bars()["volume"].to_list() == [2000, 2000, 2000, 1000]
    assert closes(loft, "none") == [100, 98, 101, 100]
    assert closes(loft) == [98, 98, 101, 100]
    assert loft.table("actions")["amount"].to_list() == [2, 2]
    assert loft.bars(as_of=before)["close"][0] == 200


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"adjusted_to": "2024-07-01"}, {"adjusted_to": "2024-07-01"}, [200, 202]),
        ({}, {"append": True}, [200, 202]),
        ({}, {"adjusted_to": "last"}, [100, 101]),
        ({}, {"adjusted_to": "2024-06-06"}, [100, 101]),
        ({"adjusted_to": "last"}, {}, [100, 101]),
    ],
)
def test_the_days_decide_whether_the_stored_bars_hold_a_split(loft, first, second, expected):
    loft.write_bars(daily([200, 202]), basis="splits", **first)
    later = [203, 204]
    loft.write_bars(daily(later, "2024-06-05", split=[1, 2]), basis="splits", **second)
    assert closes(loft) == [*expected, *later]
    day = loft.table("series")["adjusted_to"].item()
    assert str(day) == ("2024-07-01" if "2024-07-01" in first.values() else "2024-06-06")


@pytest.mark.parametrize("day", ["2024-06-03", "2204-06-04"])
def test_a_day_before_the_last_bar_or_yet_to_come_is_refused(loft, day):
    with pytest.raises(tickloft.InputError, match=f"cannot be {day}"):
        loft.write_bars(daily([200, 202]), basis="splits", adjusted_to=day)


def test_a_top_up_that_lists_no_splits_needs_an_overlap_or_a_stored_split(loft):
    loft.write_bars(daily([105, 105]), basis="splits")
    for options in ({}, {"adjusted_to": "last"}):
        with pytest.raises(ConflictError, match=r"whether a split.*overlap"):
            loft.write_bars(daily([100], "2024-06-05"), basis="splits", **options)
    loft.write_actions({"symbol": ["AAA"], "ex_date": [date(2024, 6, 5)], "split": [1.05]})
    loft.write_bars(daily([100], "2024-06-05"), basis="splits", adjusted_to="last")
    assert closes(loft) == [100, 100, 100]


@pytest.mark.parametrize("basis", ["raw", "splits", "all"])
@pytest.mark.parametrize(("times", "shared"), [(100, 1), (0.01, 4), (1.37, 6)])
def test_a_rescaling_that_no_action_explains_is_refused(loft, basis, times, shared):
    prices = [50.0 + n for n in range(shared + 1)]
    loft.write_bars(daily(prices[:-1]), basis=basis)
    with pytest.raises(ConflictError, match=r"another instrument|corrected or all were rescaled"):
        loft.write_bars(daily([price * times for price in prices]), basis=basis)
    assert closes(loft, "none") == prices[:-1]


@pytest.mark.parametrize(("basis", "times"), [("all", 0.98 / 4), ("splits", 1 / 119.05)])
def test_shared_bars_show_actions_that_nobody_listed(loft, basis, times):
    loft.write_bars(daily([500, 510, 520]), basis=basis)
    volume = 1000.0 if basis == "all" else 1000 / times
    loft.write_bars(daily([510 * times, 520 * times, 5], "2024-06-04", volume=volume), basis=basis)
    assert closes(loft) == [500 * times, 510 * times, 520 * times, 5]


@pytest.mark.parametrize("basis", ["splits", "all"])
def test_a_corrected_or_finished_bar_rescales_nothing(loft, basis):
    loft.write_bars(daily([100, 101, 102]), basis=basis)
    report = loft.write_bars(daily([99], "2024-06-04"), basis=basis)
    assert (report.version, "older download" in report.notes[0]) == (None, True)
    loft.write_bars(daily([99], "2024-06-04"), basis=basis, append=True)
    finished = daily([101, 103], "2024-06-05").with_columns(open=102.0, high=103.0)
    loft.write_bars(finished, basis=basis)
    assert closes(loft) == [100, 99, 101, 103]


def test_a_split_shows_although_the_last_stored_bar_was_under_way(loft):
    loft.write_bars(daily([100, 102, 104]), basis="splits")
    loft.write_bars(daily([51, 53, 54], "2024-06-04"), basis="splits")
    assert closes(loft) == [50, 51, 53, 54]


def test_a_revised_volume_is_not_taken_for_a_split(loft):
    loft.write_bars(daily([100, 101], volume=1234.0).with_columns(low=90.0), basis="all")
    later = daily([101 * 0.99, 100], "2024-06-04", volume=1217.0).with_columns(low=89.1)
    loft.write_bars(later, basis="all")
    assert closes(loft) == [99, 99.99, 100]
    assert loft.bars()["volume"][0] == 1234


def _as_downloaded(real, day):
    """Yahoo's adjusted history as it stood on a day."""
    then = real.loc[:day].copy()
    later = real["Stock Splits"].iloc[len(then) :].replace(0, 1).prod()
    ratio = then.pop("Adj Close") / then["Close"]
    then[downloads.PRICES] = then[downloads.PRICES].mul(later * ratio / ratio.iloc[-1], axis=0)
    return then.assign(Dividends=then["Dividends"] * later, Volume=then["Volume"] / later)


def test_apple_night_by_night_gives_yahoos_returns(loft, shared):
    year = "2020"
    real = pd.read_csv(shared / "files/pairs/adjusted/yahoo_AAPL.csv.gz")
    real.index = pd.to_datetime(real.pop("Date"), utc=True).dt.tz_convert("America/New_York")
    days = real.loc[year].index
    eventful = real.loc[year, ["Dividends", "Stock Splits"]].any(axis=1).to_numpy()
    nights = eventful | np.roll(eventful, -1) | bool(os.environ.get("TICKLOFT_EVERY_NIGHT"))
    nights[-1], first = True, 0
    for night in np.flatnonzero(nights):
        loft.write_bars(
            _as_downloaded(real, days[night]).loc[days[first] :],
            symbol="AAPL",
            adjusted_to=None if first else "last",
        )
        first = night + 1
    got = loft.bars(adjust="all")["close"].pct_change()[1:].to_numpy()
    assert np.abs(got - real.loc[year, "Adj Close"].pct_change()[1:]).max() < 2e-4

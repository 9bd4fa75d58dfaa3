"""Shared bars that may be a correction, and answers that no longer hold."""

from datetime import date
from functools import partial

import polars as pl
import pytest

from tests.read.frames import daily
from tests.write.adjusted.test_seams import answered, closes
from tickloft.errors import ConflictError, ImportFailedError, InputError


def ranged(prices, start="2024-06-03", **columns):
    close = pl.col("close")
    bars = daily(prices, start, **columns)
    return bars.with_columns(open=close * 0.99, high=close * 1.02, low=close * 0.97)


@pytest.mark.parametrize("basis", ["splits", "all"])
@pytest.mark.parametrize("later", [[], [103]])
@pytest.mark.parametrize("times", [0.5, 0.1])
def test_one_corrected_bar_rescales_no_history(loft, basis, later, times):
    loft.write_bars(ranged([100, 101, 102 * times, *later]), basis=basis)
    top_up = ranged([102, 103, 104], "2024-06-05")
    answered(partial(loft.write_bars, top_up, basis=basis), append=True)
    assert closes(loft) == [100, 101, 102, 103, 104]


def test_a_dividend_that_moved_only_the_first_shared_close_is_not_lost(loft):
    loft.write_bars(daily([100, 100, 100, 98, 98]), basis="all")
    top_up = partial(loft.write_bars, daily([98, 98, 98, 99], "2024-06-05"), basis="all")
    answered(top_up, settle="AAA 2024-06-05 prices=0.98")
    assert closes(loft) == [98] * 5 + [99]


@pytest.mark.parametrize("paid", [0.5, 0.0])
def test_a_revised_dividend_needs_a_bar_that_holds_it(loft, tmp_path, paid):
    def download(first, dividend, **answer):
        days = [(3, 100 - dividend, 0), (4, 100 - dividend, 0), (5, 95, dividend), (6, 96, 0)]
        days += [(7, 97, 0)] * (first > 3)
        rows = (f"2024-06-0{day},{close},{cash},0" for day, close, cash in days if day >= first)
        path = tmp_path / "AAA.csv"
        path.write_text("\n".join(["date,close,dividends,stock_splits", *rows]))
        loft.import_files(path, **answer)

    download(3, 5)
    with pytest.raises(ImportFailedError, match="adjusted for one of 5; let the download start"):
        download(5, paid)
    with pytest.raises(ImportFailedError) as asked:  # a lone close may also have been corrected
        download(4, paid)
    download(4, paid, **asked.value.report.questions[0].error.choices[1].options)
    assert closes(loft) == [100 - paid, 100 - paid, 95, 96, 97]


def test_an_exact_split_in_a_series_of_unknown_basis_is_a_question(loft):
    loft.write_bars(daily([100.5, 102.5]))
    with pytest.raises(ConflictError, match="no basis was given"):
        loft.write_bars(daily([51.25, 52], "2024-06-04"))
    loft.write_bars(daily([10.25], "2024-06-04"))
    loft.write_bars(daily([102.5, 103], "2024-06-04"))  # which mends that typo
    assert closes(loft) == [100.5, 102.5, 103]


@pytest.mark.parametrize(("answer", "close"), [("first", 102), ("last", 101.5)])
def test_an_older_downloads_bar_under_way_replaces_no_finished_one(loft, answer, close):
    whole = ranged([100, 102, 103], volume=1000.0)
    early = whole[:2].with_columns(close=pl.Series([100.0, 101.5]), volume=pl.Series([1000.0, 10]))
    loft.write_bars(whole)
    answered(partial(loft.write_bars, early), duplicates=answer)
    assert closes(loft) == [100, close, 103]


def test_the_answer_of_one_download_lapses_when_another_may_have_been_made(loft, night):
    night("20 12", 3, [100])
    night("20 12", 4, [100], append=True)
    night("20 23", 5, [100])
    with pytest.raises(ConflictError, match="shares no bar"):
        night("21 12", 6, [90])


def test_the_answer_of_one_download_does_not_cover_a_split_that_prices_show(loft):
    write = partial(loft.write_bars, basis="splits", interval="1d")
    write(daily([100], split=0.0))
    write(daily([100], "2024-06-04", split=0.0), append=True)
    later = daily([50, 50], "2024-06-05", split=[0.0, 2.0])
    answered(partial(write, later), adjusted_to="last")
    assert closes(loft) == [50] * 4


def test_a_missed_night_has_an_answer_that_keeps_the_next_split(loft, night):
    night("04 20", 3, [100, 100])
    with pytest.raises(ConflictError) as asked:
        night("06 20", 6, [50], split=2.0)
    (choice,) = asked.value.choices
    night("06 20", 6, [50], split=2.0, **choice.options)
    assert closes(loft) == [50] * 3


def test_a_tickers_suffix_gives_the_holidays_of_a_top_up(loft):
    write = partial(loft.write_bars, basis="splits", interval="1d", adjusted_to="last")
    for day, close, split in ((23, 100.0, 0.0), (27, 50.0, 2.0)):  # Xetra rests in between
        rows = {"time": [date(2024, 12, day)], "close": close, "split": split}
        write(pl.DataFrame(rows), symbol="SAP.DE")
    assert loft.bars("SAP.DE")["close"].to_list() == [50, 50]


@pytest.mark.parametrize("basis", ["splits", "all"])
@pytest.mark.parametrize("kind", [pl.Float64, pl.Float32])
@pytest.mark.parametrize("revised", [(12.08, 12.2, 12.0, 12.11), (12.11, 12.21, 11.65, 11.7)])
def test_two_prices_revised_by_a_few_cents_prove_no_ratio(loft, basis, kind, revised):
    def bars(start, *rows):
        prices = pl.DataFrame(
            rows, dict.fromkeys(("open", "high", "low", "close"), kind), orient="row"
        )
        return daily(prices["close"], start).update(prices.cast(pl.Float64))

    loft.write_bars(bars("2024-06-03", (12, 12, 12, 12), (12.1, 12.2, 12.02, 12.15)), basis=basis)
    top_up = bars("2024-06-04", revised, (13, 13, 13, 13))
    answered(partial(loft.write_bars, top_up, basis=basis), append=True)
    assert closes(loft) == [12, revised[-1], 13]


def test_a_ratio_that_is_no_split_leaves_split_adjusted_history_alone(loft):
    loft.write_bars(ranged([100, 100]), basis="splits")
    loft.write_bars(ranged([100.05], "2024-06-04"), basis="splits")
    assert closes(loft) == [100, 100.05]


def test_a_currency_has_no_actions_to_ask_about(loft):
    for day in ("2024-06-03", "2024-06-04"):
        loft.write_bars(daily([1.08], day), basis="all", calendar="FX", interval="1d")
    assert closes(loft) == [1.08, 1.08]


def test_closes_of_six_mondays_may_correct_stored_days(loft):
    days = daily([60] * 30)
    loft.write_bars(days)
    mondays = days.select("time", "symbol", close=60.03)[::5]
    with pytest.raises(InputError) as asked:
        loft.write_bars(mondays)
    loft.write_bars(mondays, **asked.value.choices[0].options)
    assert closes(loft) == [60.03, 60, 60, 60, 60] * 6

"""Each truth that can raise a question has a choice, and following it gives right prices."""

from datetime import date
from functools import partial

import polars as pl
import pytest

from tests.read.frames import daily
from tests.write.adjusted.test_seams import answered, closes
from tickloft.errors import ConflictError, UsageError


@pytest.mark.parametrize("basis", ["splits", "all"])
@pytest.mark.parametrize("ratio", [0.5, 0.9871, 100])
def test_a_lone_changed_close_may_be_a_real_action(loft, basis, ratio):
    loft.write_bars(daily([100, 102]), basis=basis)
    later = partial(loft.write_bars, daily([102 * ratio, 7], "2024-06-04"), basis=basis)
    answer = f"AAA 2024-06-04 prices={ratio}"
    answered(later, settle=answer)
    assert later(settle=answer).version is None
    assert closes(loft) == [100 * ratio, 102 * ratio, 7]


@pytest.mark.parametrize(("kind", "amount"), [("split", 1.02), ("dividend", 2.0)])
@pytest.mark.parametrize("right", [0, 1])
def test_actions_that_two_sources_date_apart_are_settled_at_once(loft, kind, amount, right):
    def report(late, **answer):
        days = [date(2024, 6, day + late) for day in (4, 18)]
        return loft.write_actions({"symbol": "AAA", "ex_date": days, kind: amount}, **answer)

    loft.write_bars(daily([100] * 14), basis="raw")
    report(0)
    with pytest.raises(ConflictError, match="1 more") as asked:
        report(1)
    report(1, **asked.value.choices[right].options)
    assert report(0).version is None and report(1).version is None
    assert closes(loft) == [100 / 1.02**2] * (1 + right) + [100 / 1.02] * 10 + [100] * (3 - right)
    assert "disputed action" not in loft.check().frame["kind"]


@pytest.mark.parametrize("right", [0, 1])
def test_a_list_of_pay_dates_is_not_added_to_the_ex_dates(loft, right):
    ex_dates, pay_dates = ([date(2024, month, day) for month in (2, 5, 8)] for day in (9, 23))

    def report(days, **answer):
        return loft.write_actions({"symbol": "AAA", "ex_date": days, "dividend": 0.25}, **answer)

    report(ex_dates)
    with pytest.raises(ConflictError, match="2 more") as asked:
        report(pay_dates)
    report(pay_dates, **asked.value.choices[right].options)
    paid = loft.table("actions").filter(amount=0.25)["ex_date"].sort().to_list()
    assert paid == (ex_dates, pay_dates)[right]


def test_equal_monthly_dividends_may_come_in_any_batches_that_do_not_interleave(loft):
    for months in ((4, 5), (6,), (1, 2, 3), (5, 6, 7)):
        days = [date(2024, month, 1) for month in months]
        loft.write_actions({"symbol": "AAA", "ex_date": days, "dividend": 0.25})
    assert len(loft.table("actions")) == 7


@pytest.mark.parametrize("answer", ["split=0", "dividend=-1", "prices=nan", "close=1"])
def test_an_impossible_answer_is_refused(loft, answer):
    with pytest.raises(UsageError, match="settle"):
        loft.write_bars(daily([100]), settle=f"AAA 2024-06-03 {answer}")


@pytest.mark.parametrize(("now", "close"), [("06 12", 100), ("06 04", 99), ("06 02", 50)])
def test_yesterdays_bar_is_a_question_in_the_morning_or_if_it_jumps(night, now, close):
    night("04 20", 3, [100, 100])
    with pytest.raises(ConflictError, match="an action after 2024-06-05"):
        night(now, 5, [close])


@pytest.mark.parametrize(("action", "after"), [({"split": 1.25}, 80), ({"dividend": 2.0}, 98)])
@pytest.mark.parametrize("holds", [False, True])
def test_a_bar_written_on_an_ex_date_may_hold_its_action(loft, night, action, after, holds):
    night("05 03", 3, [100, 100])
    night("06 03", 5, [after if holds else 100])
    answer = {"append": True} if holds else {"adjusted_to": "last"}
    answered(partial(night, "07 03", 6, [after], **action), **answer)
    assert closes(loft) == [after] * 4


def test_an_overlap_shows_that_only_the_last_bar_holds_the_split(loft, night):
    night("05 03", 3, [100, 100])
    night("06 03", 5, [100 / 1.1])
    night("07 08", 5, [100 / 1.1] * 2, split=[0.0, 1.1])
    assert closes(loft) == [100 / 1.1] * 4


def test_the_answer_of_one_download_does_not_reach_the_next_mornings(loft, night):
    night("06 07", 3, [100, 100])
    night("06 08", 5, [99], dividend=1.0, append=True)
    answered(partial(night, "07 08", 6, [49.5], split=2.0), adjusted_to="last")
    assert closes(loft) == [50, 50, 49.5, 49.5]


@pytest.mark.parametrize(
    ("shown", "last", "missed"),
    [("06-19", "07-03", "07-04"), ("06-16", "07-05", "07-07")],  # New York's holidays; Sundays
)
@pytest.mark.parametrize("trades", [False, True])
def test_a_day_that_new_york_rests_is_missed_if_the_series_trades_on_such_days(
    loft, shown, last, missed, trades
):
    def write(*days):
        rows = {"time": [date.fromisoformat(f"2024-{day}") for day in days], "close": 100.0}
        rows = pl.DataFrame(rows | {"dividend": 0.0, "split": 0.0})
        loft.write_bars(rows, symbol="AAA", basis="all", interval="1d", adjusted_to="last")

    write("06-14", *[shown] * trades, "07-01", "07-02", last)
    following = "07-05" if missed == "07-04" else "07-08"
    if trades:
        with pytest.raises(ConflictError, match=f"actions of 2024-{missed}.*calendar="):
            write(following)
        write(missed)
    write(following)
    assert closes(loft) == [100] * (5 + 2 * trades)

from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest

from tickloft.errors import VendorError
from tickloft.market.calendars import get_calendar
from tickloft.market.schema import PRICES
from tickloft.sources.vendors.base import LastTrade
from tickloft.sources.vendors.replies import ACTIONS
from tickloft.sync.fetch.mending import Download, Witness
from tickloft.write.settlements import Settlement


def frame(bars, volume=1.0):
    days = [date(2024, 6, 3) + timedelta(n) for n in range(len(bars))]
    prices = [bar if isinstance(bar, tuple) else (bar,) * 4 for bar in bars]
    rows = pl.DataFrame(prices, dict.fromkeys(PRICES, pl.Float64), orient="row")
    return rows.with_columns(time=pl.Series(days, dtype=pl.Date), volume=volume)


def mended(bars, currency, *, stored=(), last=None, volume=1.0, choice=None, **action):
    """A bar is one price or four. The action is on the second day. `choice` answers questions."""
    rows = frame(bars, volume)
    actions = pl.DataFrame([{"ex_date": rows["time"][1], **action}], ACTIONS)
    trade = last and LastTrade(datetime.combine(rows["time"][-1], time(), UTC), last)
    known = np.full((len(bars), 4), np.nan)
    known[: len(stored)] = frame(stored).select(PRICES).to_numpy()
    witness, answers = Witness(known, known, lacks_after=rows["time"][0]), []
    while True:
        download = Download("A", rows, actions, get_calendar("24/7"), currency, trade, answers)
        try:
            download.mend([witness], np.zeros(len(bars), bool), {})
        except VendorError as question:
            if choice is None:
                raise
            given = question.choices[choice].options["settle"]
            answers = [Settlement.parse(each) for each in np.atleast_1d(given)]
        else:
            return download


@pytest.mark.parametrize(
    ("currency", "sent", "known", "right"),
    [
        ("GBp", [70, 0.71, 72, 73], {"stored": [70, 71]}, [70, 71, 72, 73]),
        ("ZAc", [70, 71, 72, 73, 7400], {"last": 74}, [70, 71, 72, 73, 74]),
        ("GBp", [70, 0.71, 0.72], {"last": 72}, [70, 71, 72]),
        ("GBp", [0.7, 0.71, 0.72], {"stored": [70], "last": 72}, [70, 71, 72]),
        ("USD", [70, 0.71, 0.72, 73], {"stored": [70, 71]}, [70, 71, 72, 73]),
    ],
)
def test_prices_in_the_wrong_unit(currency, sent, known, right):
    assert mended(sent, currency, **known).rows["close"].to_list() == pytest.approx(right)


@pytest.mark.parametrize(
    ("currency", "sent", "known"),
    [
        ("GBp", [70, 71, 70, 72, 0.7], {}),  # a collapse
        ("GBp", [70, 71, 70, 72, 0.7], {"stored": [70, 71], "last": 0.7}),
        ("GBp", [0.7, 0.7, 0.7, 70], {"stored": [0.7, 0.7], "last": 70}),
        ("GBp", [70, 71, 72], {"stored": [0.7, 0.71], "last": 72}),  # Yahoo corrected it
        ("GBp", [70] * 200 + [0.7] * 40 + [70], {"last": 70}),  # and a reverse split
        ("GBp", [0.7, 70, 70, 70, 0.7], {}),
        ("GBp", [70, 0.71, 72], {"stored": [70], "last": 72}),  # nothing of that day
        ("GBp", [70, 71, 72], {"last": 0.72}),  # the last trade may be what is wrong
        ("GBp", [70, (70, 71, 0.7, 70), 70], {}),  # a flash crash
        ("ZAc", [100, 100, 1, 100], {}),
        ("USD", [1, 1, 0.01, 1], {}),
        ("USD", [0.0001, 0.0001, 0.01, 0.0001], {}),
        ("GBp", [70, 0.6, 0.61], {"stored": [70, 71]}),  # near a hundredth, which is no proof
        ("GBp", [70, 71, 0.7], {"last": 80}),
        ("GBp", [70, 71, 3, 0, -1, 2], {}),
        ("USD", [10, 20], {"split": 0.5}),  # it doubles on the day of its reverse split
        ("USD", [10, 20], {"split": 0.5, "stored": [5]}),
    ],
)
def test_prices_that_may_be_true_stay(currency, sent, known):
    assert mended(sent, currency, **known, choice=-1).rows.equals(frame(sent))


@pytest.mark.parametrize("seed", range(20))
def test_a_wild_but_true_history_stays(seed):
    chance = np.random.default_rng(seed)
    moves = chance.standard_t(2, 300).clip(-20, 20) / 20
    moves[chance.integers(1, 300)] = chance.choice([-1, 1]) * np.log(100)
    closes = (70 * np.exp(moves.cumsum())).tolist()
    known = {"stored": closes[: chance.integers(300)], "last": closes[-1]}
    assert mended(closes, "GBp", **known, choice=-1).rows.equals(frame(closes))


@pytest.mark.parametrize(
    ("sent", "known", "right"),
    [
        ([70, 0.71, 72], {}, [70, 71, 72]),
        ([0.7, 71, 0.72, 0.73], {}, [70, 71, 72, 73]),
        ([0.7, 0.71], {"last": 71}, [70, 71]),  # all of it is in pounds
        ([70, 0.72, 73], {"stored": [70, 71]}, [70, 72, 73]),
        ([280, 71, 0.72], {"split": 4}, [70, 71, 72]),  # two questions
    ],
)
def test_a_jump_without_proof_is_a_question(sent, known, right):
    with pytest.raises(VendorError, match="no new bar is stored"):
        mended(sent, "GBp", **known)
    assert mended(sent, "GBp", **known, choice=0).rows["close"].to_list() == pytest.approx(right)


@pytest.mark.parametrize("split", [1.04, 1.25, 4, 0.1])
def test_prices_equal_to_those_stored_before_a_split_lack_it(split):
    download = mended([100, 100.5 / split], "USD", stored=[100], split=split)
    assert download.rows["close"].to_list() == pytest.approx([100 / split, 100.5 / split])


@pytest.mark.parametrize("sent", [[96, 25], [100, 99]])
def test_a_split_is_not_applied_on_a_likeness_or_without_its_step(sent):
    assert mended(sent, "USD", stored=[100], split=4, choice=-1).rows.equals(frame(sent))


def test_a_jump_is_only_named_where_no_second_unit_is_in_use():
    assert "though prices jump 100-fold on 2024-06-05" in mended([70, 71, 0.7], "USD").note


def test_a_close_in_the_wrong_unit_gives_up_the_low():
    download = mended([61, (58, 62, 0.6, 0.6)], "GBp", last=60)
    assert download.rows.row(1)[:4] == pytest.approx((58, 62, 58, 60))


def test_a_real_file_with_pounds_among_pence(shared):
    rows = pl.read_csv(shared / "vendors/more/yahoo/ASAI-L-1h-bad-unit.csv")
    sent = rows.select("Open", "High", "Low", "Close").rows()
    right = [bar if bar[3] > 1 else (58.5, 61.5, 58.5, bar[3] * 100) for bar in sent]
    assert mended(sent, "GBp", choice=0).rows.equals(frame(right))
    assert mended(sent, "GBp", stored=right).rows.equals(frame(right))


@pytest.mark.parametrize(
    ("closes", "volume", "sent", "right"),
    [
        ([100, 96], 1, 400, None),  # held back as a question
        ([100, 99], 1, 60, None),
        ([100, 101], 1, 20, None),
        ([100, 96], 1, 6, 6),
        ([100, 96], 1, 0.04, 0.04),  # the whole market may have fallen
        ([100, 55], 1, 45, 45),
        ([100, 100, 55], 1, 45, 45),  # dated a day early
        ([100, 100], 0, 45, 45),
    ],
)
def test_a_dividend_that_prices_contradict_is_held_back(closes, volume, sent, right):
    found = mended(closes, "GBp", dividend=sent, volume=volume).actions["dividend"][0]
    assert found == pytest.approx(right)

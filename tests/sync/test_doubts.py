"""A vendor's list of actions is evidence: each event counts once, and prices can contradict it."""

import json
from datetime import timedelta

import polars as pl
import pytest

from tests.sources.vendors.market import at, day, sessions
from tests.sync.stored import actions, answering, failing
from tickloft import SyncFailedError, UsageError
from tickloft.sync.fetch import pump

EX_DATE = day("2024-06-05")


@pytest.fixture
def alpaca(serve):
    return serve("alpaca")


@pytest.fixture
def real(loft, market, alpaca, shared):
    """Sync symbols around a day, on Alpaca's recorded actions and invented prices.

    Each symbol is given its price before that day and from it on. Gives the questions.
    """
    reply = (shared / "faults/replies/alpaca/corporate_actions.json").read_text()
    alpaca.recorded, market.now = json.loads(reply)["corporate_actions"], at("2026-08-15 05:00")

    def sync(on, days=3, **prices):
        market.add(*prices, listed=day("2019-01-02"))
        market.daily = lambda symbol, first, last: [
            (each, *[prices[symbol][each >= day(on)]] * 4, 100) for each in sessions(first, last)
        ]
        span = day(on) - timedelta(days + 2), day(on) + timedelta(days)
        try:
            loft.sync("alpaca", next(iter(prices)), *span)
        except SyncFailedError as error:
            assert error.choices, error
            return [question.message for _, question in error.report.outcomes[0].questions]
        return []

    return sync


@pytest.mark.parametrize(
    ("symbol", "on", "paid"),
    [
        ("TDG", "2025-09-02", 90),  # as special, and not
        ("LIN", "2023-03-13", 1.275),  # under two CUSIPs
        ("XEL", "2024-06-14", 0.5475),  # with two days of processing
        ("CME", "2026-03-10", 7.45),  # two payments
        ("WTW", "2021-12-30", 0.8),  # before its rename, and under the new ticker
        ("LUMN", "2020-08-28", 0.25),  # likewise, under a CUSIP that the rename does not give
        ("ELV", "2022-06-09", 1.28),
        ("CCL", "2026-02-13", 0.15),  # before another listing was merged into it
        ("TT", "2020-03-12", 0.53),  # under both its tickers
        ("IR", "2020-03-12", None),  # the same listing, which is not the new holder's
    ],
)
def test_each_real_dividend_counts_once_and_for_its_company(loft, real, symbol, on, paid):
    assert real(on, **{symbol: (1400, 1400 - (paid or 0))}) == []
    assert actions(loft) == [(symbol, day(on), "dividend", paid)] * bool(paid)


@pytest.mark.parametrize(
    ("symbol", "on", "question"),
    [
        ("F", "2025-02-18", "dividend of 0.15 on 2025-02-18 may be 0.3"),
        ("FCX", "2024-04-12", "dividend of 0.225 on 2024-04-12 may be 0.15"),
        ("IR", "2020-03-02", "split of 0.8824 on 2020-03-02 is held back"),
        ("RJF", "2023-04-13", "split of 1.3 on 2023-04-13 is held back"),
    ],
)
def test_real_listings_that_are_questions(loft, real, symbol, on, question):
    (asked,) = real(on, **{symbol: (33, 32.9)})
    assert question in asked and "disputed action" in loft.check().frame["kind"]
    assert loft.bars(symbol, adjust="all")["close"].pct_change().abs().max() < 0.01


@pytest.mark.parametrize(
    ("on", "prices", "factor", "questions"),
    [
        ("2020-12-15", {"AIV": (45, 5), "AIRC": (40, 40)}, 1 / 9, 1),  # also listed as a split
        ("2026-02-09", {"XRX": (2.2, 2), "XRXDW": (0.4, 0.4)}, 2 / 2.2, 0),  # listed twice
        ("2026-06-29", {"HON": (230, 230), "HONA": (230, 230)}, 0.5, 0),  # before a 1-for-2
    ],
)
def test_real_spin_offs_lose_a_holder_nothing(loft, real, on, prices, factor, questions):
    assert len(real(on, **prices)) == questions
    assert [row[3] for row in actions(loft) if row[2] == "factor"] == [pytest.approx(factor)]
    assert loft.bars(adjust="all")["close"].pct_change().abs().max() < 1e-9


def test_real_dividends_that_may_be_net_of_tax_are_named(loft, real):
    real("2025-12-26", MDT=(90, 90))
    assert (
        "dividends of MDT net of tax" in loft.sync("alpaca", "MDT", "2025-12", "2026-01").summary()
    )


def listed(symbol="AAA", **terms):
    return {"symbol": symbol, "ex_date": str(EX_DATE), "process_date": str(EX_DATE), **terms}


KEPT = {"symbol": "AAA", "new_rate": 2, "source_rate": 1}


@pytest.mark.parametrize(
    ("recorded", "stored"),
    [
        ({"stock_dividends": [listed(rate=1.3)]}, {"split": 1.3}),
        ({"stock_dividends": [listed(rate=0.05)]}, {"split": 1.05}),
        (
            {
                "stock_dividends": [listed(rate=2)],
                "forward_splits": [listed(new_rate=2, old_rate=1)],
            },
            {"split": 2},
        ),
        (
            {"capital_gains_distributions": [listed(long_term_rate=0.5, short_term_rate=0.25)]},
            {"dividend": 0.75},
        ),
        (
            {"reorganizations": [listed(cash_rate=3, stock_movements=[KEPT])]},
            {"dividend": 3, "split": 2},
        ),
        (
            {"cash_dividends": [listed(rate=1, cusip="1"), listed(rate=1, cusip="2")]},
            {"dividend": 1},
        ),
    ],
)
def test_each_kind_of_listing(loft, market, alpaca, recorded, stored):
    market.add("AAA").falls[EX_DATE], alpaca.recorded = stored.get("split", 1), recorded
    loft.sync("alpaca", "AAA", "2024-06")
    assert {kind: amount for _, _, kind, amount in actions(loft)} == stored


def test_a_listing_that_cannot_be_read_fails_only_its_symbol(loft, market, alpaca):
    market.add("AAA"), market.add("BBB").falls.update({EX_DATE: 2})
    splits = [listed(new_rate=0, old_rate=0), listed("BBB", new_rate=2, old_rate=1)]
    alpaca.recorded = {"forward_splits": splits}
    assert list(failing(loft.sync, "alpaca", ["AAA", "BBB"], "2024-06").failures) == ["AAA"]
    assert actions(loft) == [("BBB", EX_DATE, "split", 2)]


def test_unequal_dividends_under_two_cusips_are_not_added_unasked(loft, market, alpaca):
    market.add("AAA")
    alpaca.recorded = {
        "cash_dividends": [listed(rate=0.3333, cusip="1"), listed(rate=0.33, cusip="2")]
    }
    assert "may be 0.33," in failing(loft.sync, "alpaca", "AAA", "2024-06").failures["AAA"]
    assert actions(loft) == [("AAA", EX_DATE, "dividend", 0.3333)]


def test_a_reverse_split_may_change_the_ticker(loft, market, alpaca):
    market.add("OLD").falls[EX_DATE], market.now = 0.1, at("2024-06-05 05:00")
    loft.sync("alpaca", "OLD", "2024-06")
    market.companies["NEW"], market.now = market.companies.pop("OLD"), at("2024-06-08 05:00")
    alpaca.recorded = {"reverse_splits": [listed("OLD", new_rate=1, old_rate=10, new_symbol="NEW")]}
    loft.sync()
    assert actions(loft) == [("NEW", EX_DATE, "split", 0.1)] and len(loft.bars("NEW")) == 5


@pytest.mark.parametrize(
    ("vendor", "interval", "choice"), [("alpaca", "30m", 0), ("tiingo", "1d", 1), ("fmp", "1d", 0)]
)
def test_a_split_that_prices_contradict_is_asked_once(
    loft, market, serve, monkeypatch, vendor, interval, choice
):
    monkeypatch.setattr(pump, "BATCH_ROWS", 1)  # so that actions and bars are committed apart
    serve(vendor)
    company, other = market.add("AAA"), market.add("BBB")
    company.splits[EX_DATE], company.falls[EX_DATE], other.splits[EX_DATE] = 1.2, 1 / 1.2, 2
    job = {"symbols": ["AAA", "BBB"], "start": "2024-06", "interval": interval}
    assert list(failing(loft.sync, vendor, **job).failures) == ["AAA"]
    assert actions(loft) == [("BBB", EX_DATE, "split", 2)]
    assert loft.bars(interval=interval, adjust="all")["symbol"].n_unique() == 2
    with pytest.raises(SyncFailedError, match=r"split of 1\.2 on 2024-06-05") as again:
        loft.sync(vendor, **job)
    assert again.value.report.versions == []
    loft.sync(vendor, **job, **again.value.choices[choice].options)
    assert [row[3] for row in actions(loft)] == [1.2] * choice + [2]
    assert loft.sync(vendor, **job).versions == []


@pytest.mark.parametrize(("choice", "days"), [(0, ["04"]), (1, ["05"]), (2, ["04", "05"])])
def test_a_dividend_beside_an_equal_stored_one_is_asked_once(loft, market, serve, choice, days):
    serve("tiingo")
    market.add("AAA").dividends[EX_DATE] = 0.5
    loft.sync("tiingo", "AAA", "2024-05-28", "2024-05-31")
    stored = {"symbol": ["AAA"], "ex_date": [day("2024-06-04")], "dividend": [0.5]}
    loft.write_actions(pl.DataFrame(stored))
    answering(loft.sync, choice=choice)
    assert loft.sync().versions == []
    assert actions(loft) == [("AAA", day(f"2024-06-{each}"), "dividend", 0.5) for each in days]


def test_an_answer_that_is_misspelt_is_refused(loft, market, alpaca):
    market.add("AAA")
    loft.sync("alpaca", "AAA", "2024-06")
    with pytest.raises(UsageError, match="takes a symbol, a day and an action"):
        loft.sync(settle="AAA split=1")

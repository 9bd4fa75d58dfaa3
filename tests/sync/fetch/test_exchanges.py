import os
from contextlib import suppress
from datetime import timedelta
from random import Random

import polars as pl
import pytest

from tests.sources.vendors.market import at, day
from tests.sources.vendors.server import Reply
from tests.sources.vendors.simulated import VALUES
from tests.sync.stored import bars, failing, gaps
from tickloft import SyncFailedError
from tickloft.write.options import WriteOptions
from tickloft.write.writer import writing

FAST = {"plan": "9999/second"}


@pytest.fixture(autouse=True)
def coins(market):
    return market.add("BTC/USDT", "BTC/USDT:USDT", calendar="24/7", listed=day("2024-05-20"))


@pytest.mark.parametrize("name", ["binance", "coinbaseexchange"])
def test_pages_cover_a_late_listing_and_a_quiet_spell(loft, market, coins, serve, name):
    serve(name)
    coins.halted = {day("2024-05-25") + timedelta(n) for n in range(4)}
    market.now = at("2024-06-08 09:07")
    loft.sync(name, "BTC/USDT", "2024-05-01", interval="15m", **FAST)
    assert bars(loft, "BTC/USDT", "15m") == market.intraday("BTC/USDT", 15)[:-1]
    assert [gap[3] for gap in gaps(loft, interval="15m")] == ["no trades"]


def test_a_cap_smaller_than_ccxt_knows_loses_nothing(loft, market, serve):
    serve("binance").row_cap = 7
    loft.sync("binance", "BTC/USDT", "2024-06-05", interval="1h", **FAST)
    assert bars(loft, "BTC/USDT", "1h") == market.intraday("BTC/USDT", 60, day("2024-06-05"))[:-1]


def test_bars_that_kraken_no_longer_keeps_are_not_taken_for_no_trades(loft, market, serve):
    serve("kraken")
    report = loft.sync("kraken", "BTC/USDT", "2024", interval="5m", **FAST)
    assert "kraken keeps only recent bars_5m" in report.summary()
    kept = market.intraday("BTC/USDT", 5)[-720:-1]
    market.now += timedelta(5)
    loft.sync()
    assert bars(loft, "BTC/USDT", "5m") == kept + market.intraday("BTC/USDT", 5)[-720:-1]
    assert {gap[3] for gap in gaps(loft, interval="5m")} == {"outside the plan"}


def test_nightly_syncs_keep_up_with_what_kraken_keeps(loft, market, serve):
    serve("kraken")
    loft.sync("kraken", "BTC/USDT", "2024-06-06", interval="5m", **FAST)
    for _ in range(3):
        market.now += timedelta(1)
        assert loft.sync().outcomes[0].notes == []
    assert bars(loft, "BTC/USDT", "5m") == market.intraday("BTC/USDT", 5, day("2024-06-06"))[:-1]


def test_spot_and_futures_are_separate_and_an_exchanges_id_is_not_a_symbol(loft, market, serve):
    serve("binance")
    outcome = failing(loft.sync, "binance", [*market.companies, "BTCUSDT"], **FAST)
    assert "did you mean BTC/USDT" in outcome.failures["BTCUSDT"]
    for symbol in market.companies:
        assert bars(loft, symbol) == market.daily(symbol)[:-1]
    facts = loft.table("instruments").sort("symbol").select("exchange", "type", "currency")
    assert facts.rows() == [("binance", "crypto", "USDT"), ("binance", "perpetual", "USDT")]


@pytest.mark.parametrize("interval", ["1d", "1h"])
def test_two_exchanges_never_share_an_instrument(loft, serve, interval):
    serve("kraken"), serve("binance")
    loft.sync("kraken", "BTC/USDT", "2024-06", **FAST)
    refused = failing(loft.sync, "binance", "BTC/USDT", "2024-06", interval=interval, **FAST)
    assert "sync binance:BTC/USDT to keep" in refused.failures["BTC/USDT"] and not refused.versions
    loft.sync("binance", "binance:BTC/USDT", "2024-06", interval=interval, **FAST)
    assert sorted(loft.table("instruments")["exchange"]) == ["binance", "kraken"]
    assert loft.sync().ok


def test_prices_of_an_unknown_exchange_are_not_added_to(loft, market, serve):
    serve("kraken")
    saved = pl.DataFrame(market.daily("BTC/USDT")[:5], ["time", *VALUES], orient="row")
    loft.write_bars(saved, symbol="BTC/USDT")
    assert (
        "an unnamed exchange"
        in failing(loft.sync, "kraken", "BTC/USDT", **FAST).failures["BTC/USDT"]
    )
    loft.write_instruments(pl.DataFrame({"symbol": ["BTC/USDT"], "exchange": ["Kraken"]}))
    loft.sync("kraken", "BTC/USDT", **FAST)
    assert bars(loft, "BTC/USDT") == market.daily("BTC/USDT")[:-1]


def test_an_exchange_that_refuses_old_days_gives_the_others(loft, market, serve):
    oldest = at("2024-05-30 00:00").timestamp() * 1000
    refusal = Reply({"code": -1127, "msg": "Lookup interval is too big."}, 400)
    serve("binance").fault = lambda c, _: int(c.query.get("startTime", oldest)) < oldest and refusal
    loft.sync("binance", "BTC/USDT", **FAST)
    assert bars(loft, "BTC/USDT") == market.daily("BTC/USDT", day("2024-05-30"))[:-1]


def test_a_ban_stops_every_request(loft, market, serve):
    server = serve("binance")
    server.fault = lambda call, _: "klines" in call.path and Reply({"code": -1003}, 418)
    assert "answered 418" in failing(loft.sync, "binance", list(market.companies), **FAST).stopped
    assert sum("klines" in call.path for call in server.calls) == 1


def test_days_pieced_together_from_several_runs_count_as_fetched(loft, market, serve):
    serve("kraken")
    loft.sync("kraken", "BTC/USDT", interval="1m", **FAST)
    for _ in range(5):
        market.now += timedelta(hours=11)
        assert loft.sync().outcomes[0].notes == []
    assert loft.status().series.select("through", "state").rows() == [
        (day("2024-06-09"), "current")
    ]
    market.now += timedelta(hours=14)
    assert "keeps only recent" in loft.sync().summary()
    assert gaps(loft, interval="1m")[-1][3] == "outside the plan"


@pytest.mark.parametrize("seed", range(int(os.environ.get("TICKLOFT_SYNC_SEEDS", 4))))
def test_any_paging_ends_with_every_bar_or_an_honest_gap(loft, market, coins, serve, seed):
    chance, server = Random(seed), serve("binance")
    server.windowed, server.keeps_newest = seed % 3 > 0, seed % 2
    server.row_cap = chance.randint(20, 400)
    server.fault = lambda call, _: "klines" in call.path and chance.random() < 0.2 and Reply([])
    coins.listed += timedelta(chance.randint(0, 14))
    coins.halted = {day("2024-06-04") + timedelta(n) for n in range(chance.randint(0, 3))}
    with suppress(SyncFailedError):
        loft.sync("binance", "BTC/USDT", "2024-05-01", interval="15m", **FAST)
    truth = market.intraday("BTC/USDT", 15)[:-1]
    holes = loft.gaps(interval="15m").filter(pl.col("reason") != "no trades").rows()
    for start, *_ in set(truth) - set(bars(loft, "BTC/USDT", "15m")):
        assert any(first <= start <= last for _, first, last, _ in holes)
    server.fault = None
    loft.repair(interval="15m", **FAST)
    assert bars(loft, "BTC/USDT", "15m") == truth


def stamps_of(first, count, seconds):
    return [int(at(first).timestamp() + n * seconds) * 1000 for n in range(count)]


def test_mexc_answers_for_half_the_days_that_ccxt_says(loft, serve):
    days = stamps_of("2023-03-01", 465, 86_400)

    def answer(call):
        if "klines" not in call.path:
            pair = {"symbol": "AAAUSDT", "baseAsset": "AAA", "quoteAsset": "USDT"}
            return Reply({"symbols": [pair], "data": []})
        first, last = (int(call.query[name]) for name in ("startTime", "endTime"))
        return Reply([[t, *"11111"] for t in days if first <= t <= last][:500])

    serve("mexc", answer)
    loft.sync("mexc", "AAA/USDT", **FAST)
    assert len(loft.bars("AAA/USDT")) == len(days)


def test_minutes_that_gemini_no_longer_sends_are_not_taken_for_no_trades(loft, market, serve):
    def answer(call):
        if "candles" not in call.path:
            return Reply(["btcusd"]) if call.path == "/v1/symbols" else Reply("", 404)
        first = f"{market.now - timedelta(minutes=1440):%F %T}"
        return Reply([[t, 1, 1, 1, 1, 1] for t in stamps_of(first, 1440, 60)[::-1]])

    serve("gemini", answer)
    loft.sync("gemini", "BTC/USD", "2024-06-06", interval="1m", **FAST)
    market.now += timedelta(3)
    loft.sync()
    assert len(loft.bars("BTC/USD", interval="1m")) == 2 * 1440
    assert {gap[3] for gap in gaps(loft, interval="1m")} == {"outside the plan"}


def test_a_count_that_the_exchange_refuses_is_lowered(loft, market, serve):
    refusal = Reply({"code": -1130, "msg": "Maximum result count is 300"}, 400)
    serve("binance").fault = lambda call, _: int(call.query.get("limit", 0)) > 300 and refusal
    loft.sync("binance", "BTC/USDT", "2024-05-20", interval="1h", **FAST)
    assert bars(loft, "BTC/USDT", "1h") == market.intraday("BTC/USDT", 60)[:-1]


def test_minutes_that_start_late_give_hours(loft, market, serve):
    late = timedelta(seconds=14.789)
    starts = [at("2024-06-03") + timedelta(minutes=n) + late * (n >= 50) for n in range(130)]
    rows = [[round(start.timestamp() * 1000), *"11111"] for start in starts]

    def klines(call, _):
        since = int(call.query.get("startTime", 0))
        return since and Reply([row for row in rows if row[0] >= since])

    serve("binance").fault = klines
    loft.sync("binance", "BTC/USDT", "2024-06-03", "2024-06-03", interval="1m", **FAST)
    assert loft.bars("BTC/USDT", interval="1m")["time"].to_list() == starts
    assert loft.bars("BTC/USDT", interval="1h")["volume"].to_list() == [59, 60, 11]


def test_repair_recovers_the_days_that_an_earlier_release_skipped(loft, market, coins, serve):
    serve("binance")
    coins.halted = {day("2024-05-20"), day("2024-05-28"), day("2024-06-01")}
    loft.sync("binance", "BTC/USDT", **FAST)
    with writing(loft._store, "as release 0.2 did", WriteOptions()) as writer:
        marks = writer.pending.state.frame("coverage")
        writer.pending.put("coverage", marks.with_columns(edition=pl.lit(2, pl.Int32)))
    coins.halted, market.now = {day("2024-06-01")}, market.now + timedelta(1)
    loft.sync()
    assert {gap[3] for gap in gaps(loft)} == {"unconfirmed"}
    loft.repair(**FAST)
    assert bars(loft, "BTC/USDT") == market.daily("BTC/USDT")[:-1]
    assert gaps(loft) == [("BTC/USDT", "2024-06-01", "2024-06-01", "no trades")]

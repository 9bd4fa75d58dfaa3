import json
import random
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import EntryPoint, EntryPoints

import polars as pl
import pytest

import tickloft
from tests.live.market import NOON, SECOND, seconds, take, trades, until
from tests.live.venue import DROP, agg, recording
from tests.sources.vendors.isolation import KEY, SECRET
from tickloft.live import counting, silence
from tickloft.live.streams import registry
from tickloft.sync.runs import alerts, recordings
from tickloft.testing import StreamContract

AT_NOON = datetime(2024, 3, 8, 12, tzinfo=UTC)


def ids(loft, symbol=None):
    return loft.ticks(symbol)["trade_id"].to_list()


def gaps(loft, symbol=None):
    found = loft.gaps(symbol, interval="1m")
    return [(start.minute, end.minute, reason) for _, start, end, reason in found.rows()]


def match(number, kind="match"):
    trade = {"type": kind, "trade_id": number, "side": "sell", "price": "1.5", "size": "2"}
    return trade | {"product_id": "A-USD", "time": f"2024-03-08T12:00:{number:02d}.25Z"}


def finnhub(*stamps, symbol="BINANCE:AB", volume=5):
    trades = [{"s": symbol, "p": 2.5, "v": volume, "t": stamp, "c": None} for stamp in stamps]
    return {"type": "trade", "data": trades}


def alpaca(number, kind="t", **fields):
    trade = {"T": kind, "S": "ABC", "i": number, "x": "V", "p": 2.5, "s": 100, "c": ["@"]}
    return [trade | {"t": f"2024-03-08T15:00:{number:02d}.000001Z", **fields}]


def test_holes_of_a_reconnect_a_healthy_socket_and_a_restart_are_fetched(loft, venue, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    time.tzset()
    try:
        venue.trades = [agg(n)["data"] for n in range(1, 1500)]
        venue.scripts = [[agg(1), agg(2), DROP], [agg(2), agg(70), agg(73), agg(72), agg(73)]]
        with recording(loft, "binance", "BTC/USDT") as health:
            until(lambda: (health.rows, health.gaps) == (73, 0))
        venue.scripts = [[agg(73), agg(1400)]]
        with recording(loft, "binance", "BTC/USDT") as health:
            until(lambda: (health.rows, health.gaps) == (1400 - 73, 0))
    finally:
        monkeypatch.undo()
        time.tzset()
    assert venue.paths[0] == "/stream?streams=btcusdt@aggTrade"
    assert ids(loft) == list(range(1, 1401))
    assert gaps(loft) == []
    assert loft.bars(interval="1m")["trades"].to_list()[:2] == [59, 60]
    first = loft.ticks().row(0, named=True)
    assert (first["time"], first["price"], first["side"]) == (
        AT_NOON.replace(second=1),
        101.5,
        "buy",
    )
    assert abs(first["received"].timestamp() - time.time()) < 60


def test_what_cannot_be_fetched_is_a_gap_until_the_vendors_bars_replace_it(loft, venue):
    venue.scripts = [[agg(1), agg(130), agg(200), agg(201)]]
    venue.trades = [agg(n)["data"] for n in range(131, 200)]
    with recording(loft, "binance", "BTC/USDT") as health:
        until(lambda: health.rows == 73)
    assert (health.gaps, gaps(loft)) == (1, [(0, 2, "the venue skipped trades")])
    times = pl.datetime_range(AT_NOON, AT_NOON.replace(minute=2), "1m", eager=True)
    closes = loft.bars(interval="1m")["close"]
    for volume in (99.0, 120.0):  # a revised bar replaces the first, and adds nothing to it
        own = pl.DataFrame({"time": times, "close": closes[[0, 0, 1]], "volume": volume})
        loft.write_bars(own, symbol="BTC/USDT", interval="1m")
    assert gaps(loft) == []
    assert loft.bars(interval="1m")["volume"].to_list() == [120, 120, 120, 44]


def test_coinbase_heartbeats_show_lost_matches_and_sides_are_the_aggressors(loft, venue):
    ticker = match(2, "ticker") | {"best_bid": "1.4", "best_ask": "1.5", "best_bid_size": "3"}
    beat = {"type": "heartbeat", "product_id": "A-USD", "last_trade_id": 5}
    venue.scripts = [[venue.hear, match(1, "last_match"), match(2), ticker, beat]]
    venue.trades = [match(n) for n in range(1, 9)]
    with recording(loft, "coinbase", "A/USD", data=["ticks", "quotes"]) as health:
        until(lambda: (health.rows, health.gaps) == (6, 0))
    channels = ["matches", "ticker", "heartbeat"]
    assert venue.messages == [{"type": "subscribe", "product_ids": ["A-USD"], "channels": channels}]
    assert (ids(loft, "A/USD"), set(loft.ticks()["side"])) == ([1, 2, 3, 4, 5], {"buy"})
    assert loft.quotes().select("bid", "ask", "bid_size", "ask_size").row(0) == (1.4, 1.5, 3, None)


@pytest.mark.parametrize("name", ["BINANCE.ws.1.0", "BINANCE_US.ws.1.0", "COINBASE.ws.28.0"])
def test_real_recordings_with_faults_give_each_trade_once(shared, loft, venue, monkeypatch, name):
    monkeypatch.setattr(silence, "SHORTEST_SECONDS", 0.6)
    lines = (shared / "vendors/streams/cryptofeed" / name).read_text().splitlines()
    texts = [line.partition(": ")[2] for line in lines if line[:1].isdigit() and line[-1] == "}"]
    vendor = name.split(".")[0].removesuffix("_US").lower()
    symbol, number = ("s", "a") if vendor == "binance" else ("product_id", "trade_id")
    trades = {}
    for text in texts:
        event = json.loads(text)
        event = event.get("data", event)
        if event.get("e") == "aggTrade" or event.get("type", "").endswith("match"):
            trades[text] = event
    venue.trades = sorted(trades.values(), key=lambda trade: trade[number])
    inner = [
        text
        for text, trade in trades.items()
        if {trade[number] - 1, trade[number] + 1}
        <= {other[number] for other in venue.trades if other[symbol] == trade[symbol]}
    ]
    skipped = random.Random(1).sample(inner, len(inner) // 2)
    sent = [text for text in texts if text not in skipped for _ in range(1 + (text in trades))]
    third = len(sent) // 3
    # The first connection drops, and the second stalls. Each next one repeats a little.
    venue.scripts = [[*sent[:third], DROP], sent[third - 20 : 2 * third], sent[2 * third - 20 :]]
    symbols = {trade[symbol] for trade in venue.trades}
    with recording(loft, vendor, *symbols) as health:
        until(lambda: health.rows == len(trades) and not venue.scripts)
    price = "p" if vendor == "binance" else "price"
    truth = sorted((trade[symbol], trade[number], float(trade[price])) for trade in venue.trades)
    assert sorted(loft.ticks().select("symbol", "trade_id", "price").rows()) == truth
    assert (health.unread, bool(venue.asked)) == (0, bool(skipped))


def test_finnhub_keeps_equal_and_late_trades_and_notes_what_it_missed(loft, venue, monkeypatch):
    monkeypatch.setattr(silence, "SHORTEST_SECONDS", 0.3)
    noon, done = NOON // 10**6, threading.Event()

    def only_the_other_goes_on(connection):
        while not done.wait(0.05):
            connection.send(json.dumps(finnhub(noon, symbol="BINANCE:CD")))
            with suppress(TimeoutError):
                venue.messages.append(json.loads(connection.recv(0)))

    late = finnhub(noon + 1000)
    late["data"][0]["p"] = 9.0
    first = [finnhub(noon + 9000, noon + 9000), late, finnhub(noon, volume=0), {"type": "ping"}]
    venue.scripts = [[*first, DROP], [only_the_other_goes_on]]
    with recording(loft, "finnhub", "BINANCE:AB", "BINANCE:CD"):
        again = {"type": "subscribe", "symbol": "BINANCE:AB"}
        until(lambda: venue.messages.count(again) == 2)
        done.set()
    assert venue.paths == [f"/?token={KEY}"] * 2
    bar = loft.bars("BINANCE:AB", interval="1m").select("open", "close", "volume").row(0)
    assert bar == (9, 2.5, 15)
    loft.describe("BINANCE:AB", calendar="24/7")
    reasons = set(loft.gaps("BINANCE:AB", interval="1m")["reason"])
    assert reasons >= {"disconnected", "the subscription was silent"}


def test_silence_counts_only_in_a_markets_hours_and_against_its_usual_pace():
    watched = silence.Silence({("ticks", "US"): "XNYS", ("ticks", "X"): "24/7"}, NOON)
    assert list(watched.stalled(NOON + 60 * SECOND)) == [("ticks", "X")]
    assert not watched.stalled(NOON + 200 * SECOND)
    assert ("ticks", "US") in watched.stalled(NOON + 3 * 3600 * SECOND)


def test_alpaca_logs_in_and_its_markers_are_no_prices(loft, venue):
    hello, welcome = ([{"T": "success", "msg": text}] for text in ("connected", "authenticated"))
    quote = [
        {"T": "q", "S": "ABC", "t": "2024-03-08T15:00:00Z", "bp": 0, "bs": 0, "ap": 3, "as": 1}
    ]
    odd_lot = alpaca(2, p=9, s=1, c=["@", "I"])
    venue.scripts = [
        [[{"T": "error", "code": 406, "msg": "connection limit exceeded"}]],
        [hello, venue.hear, welcome, venue.hear, alpaca(1), alpaca(1), odd_lot, quote],
    ]
    with recording(loft, "alpaca", "ABC", data=["ticks", "quotes"]) as health:
        until(lambda: health.rows == 4)
    assert venue.messages == [
        {"action": "auth", "key": KEY, "secret": SECRET},
        {"action": "subscribe", "trades": ["ABC"], "quotes": ["ABC"]},
    ]
    assert loft.bars(interval="1m").select("high", "volume").row(0) == (2.5, 101)
    assert loft.quotes().select("bid", "ask").row(0) == (None, 3)


def test_alpacas_cancelled_and_corrected_trades_leave_the_ticks_and_bars(loft, venue):
    def correct(number, price, new_number, new_price):
        change = {"oi": number, "op": price, "os": 100, "oc": ["@"], "T": "c", "S": "ABC", "x": "V"}
        return [change | {"ci": new_number, "cp": new_price, "cs": 7, "cc": ["@"], "t": later}]

    def read():
        bars = [loft.bars(interval=i).select("high", "low", "volume").rows() for i in ("1m", "1d")]
        return loft.ticks().select(pl.col("time").dt.second(), "trade_id", "price").rows(), *bars

    later, twin = "2024-03-08T19:00:00Z", alpaca(2)[0]["t"]
    alone = alpaca(4, p=70, t="2024-03-08T15:01:04Z")
    venue.scripts = [[alpaca(1, p=1), alpaca(2, p=50), alpaca(9, t=twin), alpaca(3, p=60), alone]]
    with recording(loft, "alpaca", "ABC") as health:
        until(lambda: health.rows == 5)
    taken_back = [alpaca(2, "x", p=50, t=later), alpaca(4, "x", p=70, t=later)]
    taken_back += [correct(1, 1, 11, 2), correct(3, 60, 13, 61), alpaca(13, "x", p=61, s=7)]
    # These name a trade that was never heard, another venue's, and another day's.
    taken_back += [correct(8, 5, 18, 99), alpaca(9, "x", x="D")]
    taken_back += [alpaca(9, "x", t="2024-03-09T14:00:00Z")]
    venue.scripts = [[*taken_back, alpaca(5, p=80), alpaca(5, "x", p=80), alpaca(6, p=3)]]
    right = [(1, 11, 2), (2, 9, 2.5), (6, 6, 3)], [(3, 2, 207)], [(3, 2, 207)]
    with recording(loft, "alpaca", "ABC") as health:
        until(lambda: health.rows == 2)
        assert read() == right
    assert read() == right


def test_a_follower_is_told_of_cancelled_and_corrected_trades(loft, venue):
    change = {"T": "c", "S": "ABC", "x": "V", "t": "2024-03-08T19:00:00Z", "oi": 2, "op": 50}
    change |= {"os": 100, "ci": 3, "cp": 51, "cs": 7}
    venue.scripts = [[alpaca(1, p=9), alpaca(2, p=50), alpaca(1, "x", p=9), [change]]]
    loft.write_ticks(trades(seconds(1), "OTHER"))
    frames = loft.replay("ABC", interval="ticks", follow=True)
    with recording(loft, "alpaca", "ABC"):
        rows = take(frames, 5)
    told = rows.sort("trade_id", maintain_order=True).select("price", "size", "cancelled").rows()
    assert told == [
        (9, 100, None),
        (9, -100, True),
        (50, 100, None),
        (50, -100, True),
        (51, 7, None),
    ]
    assert rows["size"].sum() == loft.ticks("ABC")["size"].sum()


def test_a_feed_that_lags_has_no_span_until_it_reaches_its_subscription(loft, venue):
    venue.scripts = [[alpaca(1)]]
    with recording(loft, "alpaca", "ABC") as health:
        until(lambda: health.rows == 1)
    spans = loft.sql("""select start, "end" from recordings""")
    assert spans.count().row(0) == (1, 1)
    assert spans.drop_nulls().is_empty()


def test_alpacas_letters_are_read_by_their_tape(loft, venue):
    bunched, average = alpaca(2, p=4, c=["@", "B"], z="C"), alpaca(3, p=8, c=[" ", "B"], z="A")
    venue.scripts = [[alpaca(1), bunched, average, alpaca(4, p=9, c=["@", "U"], z="C")]]
    with recording(loft, "alpaca", "ABC") as health:
        until(lambda: health.rows == 4)
    for interval in ("1m", "1d"):
        assert loft.bars(interval=interval).select("high", "volume").rows() == [(4, 400)]


def test_unreadable_frames_are_counted_and_kept_and_cost_no_other(loft, venue):
    whole = json.dumps(agg(2))
    in_parts = lambda connection: connection.send([whole[:9], whole[9:]])  # noqa: E731
    venue.scripts = [[agg(1), "{cut", in_parts, agg(3, p="x"), agg(4), {"result": None, "id": 1}]]
    venue.trades = [agg(3)["data"]]
    with recording(loft, "binance", "BTC/USDT") as health:
        until(lambda: health.rows == 4)
    assert (ids(loft), health.unread) == ([1, 2, 3, 4], 2)
    assert "{cut" in (loft.path / "recorders/unread-binance.txt").read_text()


def test_refusals_are_clear_and_keep_what_came_before(loft, venue):
    refusal = {"type": "error", "message": "Failed to subscribe", "reason": "B-USD is not valid"}
    venue.scripts = [[match(1), refusal]]
    with pytest.raises(tickloft.VendorError, match="B-USD is not valid"):
        loft.record("coinbase", ["A/USD", "B/USD"])
    assert (ids(loft), loft.status().recorders["state"].item()) == ([1], "failed")
    with pytest.raises(tickloft.ConflictError, match="record binance:A/USD to keep"):
        loft.record("binance", "A/USD")
    with pytest.raises(tickloft.UsageError, match="streams ticks, not 'quotes'"):
        loft.record("finnhub", "A", data="quotes")
    venue.status = 401
    with pytest.raises(tickloft.VendorError, match=r"finnhub refused the connection with 401$"):
        loft.record("finnhub", "A")


def test_counting_keeps_no_more_as_holes_pile_up():
    counter = counting.TradeCounter()
    numbers = pl.int_range(0, 4000, 2, eager=True)
    counter.admit(pl.DataFrame({"symbol": "A", "trade_id": numbers, "time": numbers}))
    assert len(counter._counts["A"].holes) == 100
    late = pl.DataFrame({"symbol": "A", "trade_id": [3997, 3997, 3998], "time": 3997})
    assert counter.admit(late)["trade_id"].to_list() == [3997]


def test_large_batches_are_counted_as_small_ones_are():
    counter = counting.TradeCounter()
    holes = counter.found

    def admitted(**ids):
        parts = (pl.DataFrame({"symbol": s, "trade_id": n, "time": n}) for s, n in ids.items())
        return len(counter.admit(pl.concat(parts)))

    assert admitted(A=[0], B=[0], C=[0]) == 3
    assert admitted(A=range(1, 300), B=range(2, 300), C=[1, 1, 3]) == 299 + 298 + 2
    assert admitted(A=range(299, 600), B=[1]) == 301
    assert [(hole.symbol, hole.missing) for hole in holes] == [("B", []), ("C", [range(2, 3)])]


def test_a_watch_records_the_settings_streams_alerts_and_starts_again(
    loft, venue, tmp_path, monkeypatch
):

    monkeypatch.setattr(recordings, "PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr(alerts.Alerter, "send", lambda _, *alert: sent.append(alert) or [])
    sent, settings = [], tmp_path / "tickloft.toml"
    settings.write_text(
        '[[record]]\nvendor = "coinbase"\nsymbols = ["A/USD"]\n[backup]\ndest = "copy"\n'
    )
    venue.scripts = [[match(1), {"type": "error", "message": "Overloaded"}], [match(2)]]
    watch = loft.watch(settings)
    next(watch)
    until(lambda: [one.rows for one in loft.recorders() if one.state == "running"] == [1] and sent)
    watch.close()
    assert ids(loft) == [1, 2]
    assert sent[-1][0] == "record coinbase A/USD"
    assert "Overloaded" in sent[-1][1]


class Acme(tickloft.Stream):
    name, url = "acme", "wss://acme.example/live"

    def subscribe(self, symbols):
        return [{"watch": list(symbols)}]

    def read(self, frames):
        rows = pl.DataFrame([json.loads(frame) for frame in frames])
        time = pl.from_epoch("time").dt.replace_time_zone("UTC")
        return tickloft.Heard({"ticks": rows.with_columns(time)})


def encoded(*frames):
    return [json.dumps(frame).encode() for frame in frames]


class TestPlugIn(StreamContract):
    stream, symbols = "acme", ["A"]
    frames = encoded(*({"time": NOON // SECOND, "symbol": s, "price": 2, "size": 1} for s in "AB"))

    @pytest.fixture(autouse=True)
    def installed(self, monkeypatch):
        point = EntryPoint("acme", f"{__name__}:Acme", registry.ENTRY_POINTS)
        monkeypatch.setattr(registry, "entry_points", lambda group: EntryPoints([point]))

    def expected(self):
        return [(AT_NOON, "A", 2, 1)]


class TestBinance(StreamContract):
    stream, symbols, frames = "binance", ["BTC/USDT"], encoded(agg(1), agg(2, "X"), agg(2))


class TestCoinbase(StreamContract):
    stream, symbols, frames = "coinbase", ["A/USD"], encoded(match(1, "last_match"), match(2))


class TestAlpaca(StreamContract):
    stream, symbols = "alpaca", ["ABC"]
    frames = encoded([{"T": "success", "msg": "connected"}], alpaca(1), alpaca(2))


class TestFinnhub(StreamContract):
    stream, symbols = "finnhub", ["BINANCE:AB"]
    frames = encoded(finnhub(NOON // 10**6), {"type": "ping"}, finnhub(NOON // 10**6))

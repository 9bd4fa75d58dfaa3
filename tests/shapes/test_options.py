"""Options written from frames, against a plain filter."""

import random
from datetime import UTC, date, datetime, timedelta
from itertools import product

import polars as pl
import pytest

import tickloft
from tickloft import InputError

KEY = ["time", "symbol", "root", "expiry", "strike", "right"]
JUNE = date(2024, 6, 21)


def utc(day, hour, minute=0):
    return datetime(2024, 6, day, hour, minute, tzinfo=UTC)


def quote(time, contract="SPY240621C00500000", **prices):
    return pl.DataFrame({"time": [time], "contract": contract, **(prices or {"bid": 1.0})})


@pytest.mark.parametrize("seed", range(2))
def test_chains_equal_a_plain_filter_and_show_nothing_early(loft, small_files, seed):
    rng, model = random.Random(seed), {}
    for _ in range(5):
        batch = {
            (
                utc(3, 12) + timedelta(hours=3 * rng.randrange(20)),
                (symbol := rng.choice(["A", "B"])),
                symbol + rng.choice(["", "1"]),
                date(2024, 6, rng.choice([4, 21])),
                rng.choice([5.0, 7.5]),
                rng.choice(["call", "put"]),
            ): rng.randrange(1, 9)
            for _ in range(60)
        }
        rows = pl.DataFrame(
            [(*key, bid) for key, bid in batch.items()], [*KEY, "bid"], orient="row"
        )
        loft.write_options(rows, calendar="XNYS")
        model |= batch
    assert loft.write_options(rows).version is None
    assert loft.options(columns="bid").rows() == [(*key, model[key]) for key in sorted(model)]
    puts = [(*key, model[key]) for key in sorted(model) if key[3:] == (JUNE, 7.5, "put")]
    for fill_cache in (lambda: None, loft.compact):
        fill_cache()
        assert loft.options(expiry=JUNE, strike=7.5, right="put", columns="bid").rows() == puts
        within = [row for row in puts if row[1] == "B" and utc(4, 0) <= row[0] <= utc(5, 0)]
        some = loft.options("B", utc(4, 0), utc(5, 0), strike=[7.5, 9], right="put", columns="bid")
        assert some.filter(expiry=JUNE).rows() == within
    copies = list(loft._store.cache.root.glob("*.by-contract"))
    assert copies
    for copy in copies:
        copy.write_bytes(b"\1" * 16 + copy.read_bytes()[16:])
    assert loft.options(expiry=JUNE, strike=7.5, right="put", columns="bid").rows() == puts
    assert set(loft.options(root="A1")["root"]) == {"A1"}
    assert loft.options(expiry="2030").is_empty()
    for at in (utc(3, 12) + timedelta(minutes=90 * rng.randrange(42)) for _ in range(12)):
        day = (at - timedelta(hours=4)).date()
        last = {
            key[2:]: model[key]
            for key in sorted(model)
            if key[1] == "A"
            and key[0] <= at
            and (key[0] - timedelta(hours=4)).date() == day <= key[3]
        }
        assert {row[:4]: row[4] for row in loft.chain("A", at)[[*KEY[2:], "bid"]].rows()} == last


def test_chosen_contracts_equal_a_filter_across_unlike_copies_renames_and_later_rows(
    loft, small_files
):
    def write(day, **prices):
        grid = product(["A", "B", "C"], [14, 21], range(1, 151), ["call", "put"])
        rows = [(s, date(2024, 6, e), k / 2, right) for s, e, k, right in grid]
        rows = pl.DataFrame(rows, ["symbol", *KEY[3:]], orient="row")
        loft.write_options(rows.with_columns(time=utc(day, 15), **prices))

    count = pl.int_range(pl.len())
    for day in range(3, 9):
        write(day, bid=(count + 1) / (1, 100, 7)[day % 3], **({"iv": 0.2} if day % 2 else {}))
    loft.compact()
    assert len(list(loft._store.cache.root.glob("*.by-contract"))) > 1
    write(10, ask=pl.when(count % 2 == 0).then(1.5))
    loft.rename("A", "Z", on="2024-06-11")
    everything = loft.options()
    for asked in ({"strike": 7.5}, {"expiry": JUNE, "right": "put"}, {"root": "A"}):
        assert loft.options(**asked).equals(everything.filter(**asked))
    both = everything.filter(pl.col("symbol") != "B", strike=1)
    assert loft.options(["Z", "C"], strike=1).equals(both)


def test_a_contract_is_named_from_the_right_and_its_root_keeps_it_apart(loft):
    names = ["AAPL240621C00125000", "AAPL1 240621C00125000", "SPX240621P05000000"]
    names += ["O:SPXW240621P05000000", "BTC-7JUN24-70000-C", "XRP_USDC-28JUN24-0d625-P"]
    names += ["US.NDXP240621C20000000", "HK.TCH240621P352500", "F_010725P7.5"]
    multipliers = [100, 150, 100, 100, 1, 1, 100, 100, 100]
    frame = pl.DataFrame({"contract": names, "bid": 1.0, "multiplier": multipliers})
    loft.write_options(frame.with_columns(deliverable=pl.lit("shares")), on="2024-06-03")
    assert loft.options().select(*KEY[1:], "multiplier").rows() == [
        ("AAPL", "AAPL", JUNE, 125, "call", 100),
        ("AAPL", "AAPL1", JUNE, 125, "call", 150),
        ("BTC", "BTC", date(2024, 6, 7), 70_000, "call", 1),
        ("F", "F", date(2025, 1, 7), 7.5, "put", 100),
        ("HK.TCH", "HK.TCH", JUNE, 352.5, "put", 100),
        ("NDX", "NDXP", JUNE, 20_000, "call", 100),
        ("SPX", "SPX", JUNE, 5000, "put", 100),
        ("SPX", "SPXW", JUNE, 5000, "put", 100),
        ("XRP", "XRP_USDC", date(2024, 6, 28), 0.625, "put", 1),
    ]
    assert set(loft.options()["deliverable"]) == {"shares"}
    assert loft.ls()["symbol"].to_list() == ["AAPL", "BTC", "F", "HK.TCH", "NDX", "SPX", "XRP"]


def test_a_contract_lives_through_its_last_day_and_its_premium_is_not_carried_on(loft):
    loft.write_options(quote(utc(21, 19, 59)), calendar="XNYS")
    assert len(loft.chain("SPY", "2024-06-21 21:00")) == 1
    assert loft.chain("SPY", "2024-06-24").is_empty()


@pytest.mark.parametrize("calendar", [None, "XNYS", "XTKS"])
def test_a_dated_row_is_known_at_the_end_of_its_own_day(loft, calendar):
    loft.write_options(quote(date(2024, 6, 4), open_interest=7), calendar=calendar)
    assert loft.chain("SPY", "2024-06-04 15:45").is_empty()
    assert loft.chain("SPY", "2024-06-05").is_empty()
    assert loft.chain("SPY", "2024-06-04")["open_interest"].to_list() == [7]
    assert loft.options("SPY", "2024-06-04", "2024-06-04")["time"].dt.date()[0] == date(2024, 6, 4)


def test_open_interest_is_in_no_chain_from_before_it_was_published(loft):
    loft.write_options(quote(utc(3, 19), bid=1.0), calendar="XNYS")
    loft.write_options(quote(utc(4, 10, 30), open_interest=7))
    instants = "2024-06-03", "2024-06-04 06:29", "2024-06-04 06:30"
    assert [loft.chain("SPY", at)["open_interest"].to_list() for at in instants] == [
        [None],
        [],
        [7],
    ]


def test_zero_stands_for_none(loft):
    zeros = dict.fromkeys(["bid", "close", "iv", "delta", "gamma", "volume"], 0.0)
    loft.write_options(quote(utc(3, 15), ask=0.05, **zeros))
    loft.write_options(quote(utc(3, 16), ask=0.05, **zeros | {"delta": 1.0}))
    assert loft.options().select("ask", *zeros).rows() == [
        (0.05, None, None, None, None, None, 0),
        (0.05, None, None, None, 1, 0, 0),
    ]


@pytest.mark.parametrize(
    ("given", "nulled"),
    [
        ({"close": 0.0, "volume": 5.0}, []),
        ({"close": 0.0, "volume": 5.0, "ask": 0.1}, ["close"]),
        ({"open": 0.0, "close": 2.0, "volume": 5.0}, ["open"]),
        ({"bid": 0.0, "bid_size": 5.0, "ask": -1.0}, ["ask"]),
        ({"iv": 0.2, "delta": 0.0}, []),
        ({"iv": -999.0, "delta": -999.0, "theta": -999.0, "bid": 1.0}, ["iv", "delta", "theta"]),
        ({"delta": 0.5, "theta": -99.99}, []),
    ],
)
def test_a_number_that_the_row_bears_out_is_no_marker(loft, given, nulled):
    loft.write_options(quote(utc(3, 15), **given))
    assert loft.options().select(*given).to_dicts() == [given | dict.fromkeys(nulled)]


@pytest.mark.parametrize(
    ("basis", "close", "shown"), [("raw", 500, 500), ("splits", 125, 500), ("all", 120, None)]
)
def test_the_underlying_is_as_traded_whatever_splits_followed(loft, basis, close, shown):
    bars = pl.DataFrame({"date": [date(2024, 6, 3), date(2024, 6, 4)], "close": [close, 126]})
    loft.write_bars(bars, symbol="SPY", basis=basis, calendar="XNYS")
    loft.write_actions({"symbol": ["SPY"], "ex_date": ["2024-06-04"], "split": [4]})
    loft.write_options(quote(utc(3, 15)))
    assert loft.chain("SPY", "2024-06-03")["underlying_price"].to_list() == [shown]
    assert loft.chain("SPY", "2024-06-03 15:45")["underlying_price"].to_list() == [None]


def test_the_underlying_is_the_last_bar_that_had_ended(loft):
    bars = pl.DataFrame({"time": [utc(3, 19, 44), utc(3, 19, 45)], "close": [500.0, 501.0]})
    loft.write_bars(bars, symbol="SPY", interval="1m", calendar="XNYS")
    loft.write_options(quote(utc(3, 19, 45)))
    assert loft.chain("SPY", "2024-06-03 15:45")["underlying_price"].to_list() == [500]


def test_a_row_written_again_keeps_the_columns_that_it_lacks(loft):
    loft.write_options(quote(utc(3, 15), bid=1.0, delta=0.5))
    loft.write_options(quote(utc(3, 15), bid=2.0, close=3.0))
    assert loft.options().select("bid", "close", "delta").rows() == [(2, 3, 0.5)]
    assert loft.options(as_of=1)["bid"].to_list() == [1]
    loft.write_options(quote(utc(3, 15), "SPY240621P00500000"), replace=True)
    assert loft.options()["right"].to_list() == ["put"]


def test_two_rows_of_a_contract_that_differ_are_a_question(loft):
    twice = pl.concat([quote(utc(3, 15), bid=bid) for bid in (1.0, 1.0, 2.0)])
    with pytest.raises(InputError, match=r"row 3: gives SPY 2024-06-21 500\.0 call") as raised:
        loft.write_options(twice)
    loft.write_options(twice, **raised.value.choices[1].options)
    assert loft.options()["bid"].to_list() == [2]


def test_a_bad_contract_is_named(loft):
    with pytest.raises(InputError, match="row 1: the expiry of 'SPY24' is unknown"):
        loft.write_options(quote(utc(3, 15), "SPY24"))


def test_both_shapes_take_the_verbs_of_any_series(loft, tmp_path, cli):
    from fastapi.testclient import TestClient

    from tickloft.web.app import create_app

    loft.write_options(pl.concat([quote(utc(day, 15), bid=1.5, iv=4.2) for day in (3, 4)]))
    levels = {"side": ["bid", "ask", None], "price": [1.0, 2.0, None], "size": [5, 6, None]}
    times = [utc(3, 15), utc(3, 15), utc(4, 15)]
    updates = pl.DataFrame({"time": times, **levels, "snapshot": [True, True, False]})
    loft.write_book(updates, symbol="SPY")
    loft.rename("SPY", "NEW", on="2024-06-10")
    assert loft.ls().select("symbol", "interval", "rows").rows() == [
        ("NEW", "book", 3),
        ("NEW", "options", 2),
    ]
    for shape in ("options", "book"):
        stored = pl.concat(loft.replay(interval=shape))
        assert loft.sql(f"select * exclude (seq) from {shape} order by time, seq").equals(stored)
        assert len(list(loft.events(streams=[shape]))) == len(stored)
        for name in (f"{shape}.csv", f"{shape}.parquet"):
            loft.export(tmp_path / name, interval=shape)
            assert loft.import_files(tmp_path / name).version is None
            other = tickloft.open(tmp_path / f"from {name}")
            other.import_files(tmp_path / name)
            assert pl.concat(other.replay(interval=shape)).equals(stored)
    joined = "select bid, ask_1 from chain('NEW', '2024-06-03'), book('NEW', '2024-06-03', 1)"
    assert loft.sql(joined + " where 'from chain(' != ''").rows() == [(1.5, 2)]
    for day in ("date '2024-06-03'", "at := '2024-06-03'::date"):
        assert loft.sql(f"select day(time) from chain('NEW', {day})").rows() == [(3,)]
    for query in ("from chain(?)", "from options, book(?, now())", "select chain(?)"):
        with pytest.raises(tickloft.UsageError, match="written out"):
            loft.sql(query, ["NEW"])
    client = TestClient(create_app(loft), base_url="http://localhost")
    for path, flags, text in (
        ("options?symbols=NEW&right=call", "options NEW --right call", "500.0,call,1.5"),
        ("chain?symbol=NEW", "chain NEW", "2024-06-04T15"),
        ("book?at=2024-06-03&depth=1", "book --at 2024-06-03 --depth 1", "NEW,1.0,5.0,2.0,6.0"),
    ):
        assert text in client.get(f"/api/{path}&format=csv").text
        assert text in cli("--store", str(loft.path), *flags.split()).out.decode()
    loft.export_database(str(tmp_path / "all.duckdb"))
    loft.delete("NEW", "2024-06-04", "2024-06-04")
    assert len(loft.options()) == 1
    assert pl.concat(loft.replay(interval="book"))["side"].to_list() == ["bid", "ask", "deleted"]


@pytest.mark.parametrize("first", [None, "XTKS"])
def test_dated_rows_keep_their_day_when_the_calendar_comes_later(loft, tmp_path, first):
    dated = pl.concat([quote(date(2024, 6, day), bid=float(day)) for day in (4, 5)])
    loft.write_options(quote(utc(4, 3), open_interest=7))
    loft.write_options(dated)
    loft.export(tmp_path / "old.csv", interval="options")
    if first:
        loft.write_options(dated.drop("bid").with_columns(ask=9.0), calendar=first)
    else:
        loft.write_bars(
            pl.DataFrame({"date": ["2024-06-04"], "close": [5.0]}), symbol="SPY", calendar="XASX"
        )
    for calendar in (None, "XNYS", "CMES"):
        if calendar:
            loft.describe("SPY", calendar=calendar)
        assert [loft.chain("SPY", day)["bid"].to_list() for day in dated["time"]] == [[4], [5]]
        assert loft.write_options(dated).version is None
    loft.import_files(tmp_path / "old.csv")
    assert loft.import_files(tmp_path / "old.csv").version is None
    loft.import_files(tmp_path / "old.csv", replace=True)
    assert loft.options()["bid"].to_list() == [None, 4, 5]
    assert loft.options()["time"][0] == utc(4, 3)


@pytest.mark.parametrize("market", [{"calendar": "XTKS"}, {"tz": "Asia/Tokyo"}])
@pytest.mark.parametrize("stamp", [utc(3, 15), int(utc(3, 15).timestamp())])
def test_a_daily_bar_stamped_in_utc_belongs_to_its_markets_day(loft, market, stamp):
    loft.write_options(quote(stamp, close=2.0), interval="1d", **market)
    loft.write_options(quote(utc(5, 0), close=3.0), interval="1d")
    days = ("2024-06-03", "2024-06-04", "2024-06-05")
    assert [loft.chain("SPY", day)["close"].to_list() for day in days] == [[], [2], [3]]


def test_a_row_is_the_same_under_its_underlyings_next_ticker(loft):
    row = {"time": [utc(3, 15)], "expiry": [JUNE], "strike": [1.1], "right": ["put"], "bid": [1.0]}
    row = pl.DataFrame(row)
    loft.write_options(row, symbol="OLD")
    loft.write_options(row.with_columns(root=pl.lit("OLD1")), symbol="OLD")
    loft.rename("OLD", "NEW", on="2024-06-10")
    narrow = row.cast({"strike": pl.Float32})
    assert loft.write_options(narrow, symbol="NEW").version is None
    loft.write_options(row.with_columns(bid=2.0), symbol="NEW")
    assert loft.options().select("root", "bid").rows() == [("OLD", 2), ("OLD1", 1)]
    loft.write_options(row.with_columns(time=utc(3, 16), bid=3.0), symbol="NEW")
    assert loft.chain("NEW").select("root", "bid").rows() == [("NEW", 3), ("OLD1", 1)]


def test_an_id_tells_trades_apart(loft, tmp_path):
    def write(*trades, **others):
        rows = pl.DataFrame(trades, ["trade_id", "exchange", "price"], orient="row")
        loft.write_options(rows.join(quote(utc(3, 15), size=1, flags=4, **others), how="cross"))

    write((1, "A", 1.0), (2, "A", 1.0), (2, "A", 1.0))
    write((2, "A", 1.0), (2, "B", 1.0), side="buy")
    write((1, "A", 1.5))
    trades = loft.options().select("trade_id", "exchange", "close")
    assert trades.rows() == [(1, "A", 1.5), (2, "A", 1), (2, "B", 1)]
    with pytest.raises(InputError, match="other values"):
        write((3, "A", 1.0), (3, "A", 2.0))
    write((2**60, "A", 1.0), (2**60 + 1, "A", 1.0))
    loft.export(tmp_path / "trades.csv", interval="options")
    assert loft.import_files(tmp_path / "trades.csv").version is None
    write((2.0**61, "A", 1.0), (2.0**61, "A", 1.0))  # ids that have lost digits prove nothing
    assert len(loft.options()) == 7


def test_dated_rows_keep_their_day_when_joined_to_a_ticker_with_a_calendar(loft):
    loft.write_options(quote(date(2024, 6, 4)), symbol="OLD")
    loft.write_options(quote(date(2024, 6, 11)), symbol="NEW", calendar="XTKS")
    loft.rename("OLD", "NEW", on="2024-06-10")
    assert len(loft.chain("NEW", "2024-06-04")) == 1

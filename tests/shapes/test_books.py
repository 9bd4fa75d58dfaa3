"""Books written from frames, against a plain dict."""

import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import tickloft
from tickloft import InputError
from tickloft.store.cache import checkpoints

START = datetime(2024, 6, 3, 23, 58, tzinfo=UTC)
COLUMNS = {
    "time": pl.Datetime("us", "UTC"),
    "side": pl.String,
    **dict.fromkeys(["price", "size"], pl.Float64),
    "snapshot": pl.Boolean,
}


def at(seconds):
    return START + timedelta(seconds=seconds)


def frame(rows):
    return pl.DataFrame([(at(row[0]), *row[1:]) for row in rows], COLUMNS, orient="row")


def invent(rng, messages):
    rows, second = [], 0

    def level(snapshot):
        side, steps = rng.choice(["bid", "ask"]), rng.randrange(1, 40)
        size = rng.random() + 1 if snapshot or rng.random() < 0.3 else 0
        return second, side, steps if side == "ask" else 1 - steps, size, snapshot

    for _ in range(messages):
        second, kind = second + rng.randrange(2), rng.random()
        if kind < 0.01:
            rows.append((second, None, None, None, rng.random() < 0.3))
        rows += [level(kind > 0.97) for _ in range(30 if kind > 0.97 else rng.randrange(1, 6))]
    return rows


def plain_books(rows, seconds, depth):
    book, before, waiting, found = None, None, rows[::-1], []
    for second in seconds:
        while waiting and waiting[-1][0] <= second:
            stamp, side, price, size, snapshot = waiting.pop()
            if snapshot and before != (stamp, True):
                book = {}
            if price is None and not snapshot:
                book = None
            if book is not None and price is not None:
                book[side, price] = size
            before = stamp, snapshot
        bids, asks = (
            sorted(((p, n) for (s, p), n in (book or {}).items() if s == side and n), reverse=down)
            + [(None, None)] * depth
            for side, down in (("bid", True), ("ask", False))
        )
        found.append(tuple(cell for n in range(depth) for cell in (*bids[n], *asks[n])))
    return found


def levels(books):
    return books.drop("time", "symbol").rows()


@pytest.fixture
def close_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoints, "_UPDATES_APART", 40)
    monkeypatch.setattr(checkpoints, "_UPDATES_A_LEVEL", 1)
    monkeypatch.setattr(checkpoints, "_SETTLED_ROWS", 100)


@pytest.mark.parametrize("seed", range(3))
def test_books_equal_a_plain_dict_across_batches_gaps_and_midnight(loft, close_checkpoints, seed):
    rng = random.Random(seed)
    rows = invent(rng, 500)
    cuts = [0, *sorted(rng.sample(range(1, len(rows)), 5)), len(rows)]
    for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        loft.write_book(frame(rows[start:stop]), symbol="A", append=True)
    loft.write_book(frame(invent(rng, 50)), symbol="B")
    assert loft.write_book(frame(rows), symbol="A").version is None
    seconds = range(-1, rows[-1][0] + 2)
    for depth in (1, 7):
        books = tickloft.open(loft.path).book("A", at(-1), at(seconds[-1]), every="1s", depth=depth)
        assert levels(books) == plain_books(rows, seconds, depth)
    assert 0 < books["bid_1"].null_count() < len(books)

    # What changes the early rows must outdate every later checkpoint.
    loft.delete("A", at(20), at(90), interval="book")
    hole = min(row[0] for row in rows if row[0] >= 20), None, None, None, False
    rest = [row if not 20 <= row[0] <= 90 else hole for row in rows]
    some = rng.sample(seconds, 20)
    assert levels(loft.book("A", at=map(at, some))) == [plain_books(rest, [n], 5)[0] for n in some]
    assert levels(loft.book("A", at=at(95), as_of=6)) == plain_books(rows, [95], 5)


def test_a_late_read_starts_from_a_checkpoint_and_survives_its_damage(
    loft, close_checkpoints, monkeypatch
):
    rows = [(0, "bid", 1, 1, True), *((n, "ask", 2 + n % 9, n, False) for n in range(1, 600))]
    for start in range(0, 600, 200):
        loft.write_book(frame(rows[start : start + 200]), symbol="A")
    loft.book("A", at=at(590))
    read, updates = [], checkpoints.BookHistory.updates
    monkeypatch.setattr(
        checkpoints.BookHistory, "updates", lambda *how: read.append(updates(*how)) or read[-1]
    )
    assert levels(tickloft.open(loft.path).book("A", at=at(590))) == plain_books(rows, [590], 5)
    assert sum(map(len, read)) <= 41
    for entry in loft._store.cache.root.glob("book.*"):
        entry.write_bytes(b"\1" * 16 + entry.read_bytes()[16:])
    assert levels(tickloft.open(loft.path).book("A", at=at(590))) == plain_books(rows, [590], 5)


def test_updates_apply_in_their_order_of_arrival(loft):
    rows = [(5, "bid", 1, 1, True), (4, "bid", 1, 2, False), (7, "bid", 1, 3, False)]
    loft.write_book(frame([*rows, (6, "bid", 1, 4, False)]), symbol="A")
    assert loft.book("A", at=map(at, (4, 5, 6, 7)))["bid_size_1"].to_list() == [None, 2, 2, 4]
    with pytest.raises(InputError, match="row 2: its stamp is over a minute before"):
        loft.write_book(frame([(900, "bid", 1, 1, False), (800, "bid", 1, 2, False)]), symbol="A")


def test_instants_keep_their_nanoseconds(loft):
    times = pl.Series("time", [10**18 + 1, 10**18 + 2]).cast(pl.Datetime("ns", "UTC"))
    rows = pl.DataFrame(
        {"time": times, "side": "ask", "price": 2, "size": [1, 2], "snapshot": True}
    )
    loft.write_book(rows, symbol="A")
    assert loft.book("A", at=times)["ask_size_1"].to_list() == [1, 2]
    assert loft.book("A").equals(loft.book("A", at=times))


def test_check_reports_a_crossed_book_and_reads_show_it_as_it_is(loft):
    rows = [(0, "bid", 1, 1, True), (0, "ask", 2, 1, True), (1, "bid", 3, 1, False)]
    rows += [(2, "bid", 4, 1, False), (3, "ask", 2, 0, False)]
    loft.write_book(frame([*rows, (4, "ask", 3, 1, False), (4, "ask", 3, 0, False)]), symbol="A")
    assert loft.check().frame.select("kind", "start", "end", "detail").rows() == [
        ("crossed book", "2024-06-03T23:58:01Z", "2024-06-03T23:58:02Z", "bid 3.0 above ask 2.0")
    ]
    assert "Crossed books" in str(loft.check("A"))
    assert levels(loft.book("A", at=at(1), depth=1)) == [(3, 1, 2, 1)]


def test_a_recorders_gap_lasts_until_the_next_snapshot(loft):
    with loft.recorder() as recorder:
        recorder.book(frame([(1, "bid", 1, 1, True)]), symbol="A")
        recorder.book(frame([(0, "bid", 1, 2, False)]), symbol="A")
        recorder.gap(at(2), at(3), "a cable", symbol="A")
        recorder.book(frame([(4, "bid", 1, 3, False), (5, "bid", 1, 4, True)]), symbol="A")
        with pytest.raises(InputError, match="over a minute before"):
            recorder.book(frame([(-60, "bid", 1, 9, True)]), symbol="A")
        before = loft.book("A", at(0), at(5), every="1s")
    assert before["bid_size_1"].to_list() == [None, 2, None, None, None, 4]
    assert loft.book("A", at(0), at(5), every="1s").equals(before)
    loft.write_book(pl.concat(loft.replay("A", interval="book")).drop("symbol"), symbol="COPY")
    assert levels(loft.book("COPY", at(0), at(5), every="1s")) == levels(before)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"side": "up"}, "the side 'up' is neither bid nor ask"),
        ({"size": -1}, "is not the level's total"),
        ({"order_id": 7}, "order-by-order data"),
    ],
)
def test_what_is_no_update_of_a_level_is_refused(loft, change, cause):
    rows = frame([(0, "bid", 1, 1, True)]).with_columns(
        pl.lit(v).alias(n) for n, v in change.items()
    )
    with pytest.raises(InputError, match=cause):
        loft.write_book(rows, symbol="A")


def test_a_book_is_unknown_after_deleted_updates_until_they_are_written_again(loft, tmp_path):
    rows = [(n, "bid", 1, n + 1, n in (0, 5)) for n in range(7)]
    loft.write_book(frame(rows), symbol="X")

    def sizes():
        return loft.book("X", at=[at(n) for n in range(7)])["bid_size_1"].to_list()

    assert loft.delete("X", at(1), at(3), interval="book").rows == {"book": 3}
    assert sizes() == [1, None, None, None, None, 6, 7]
    assert loft.delete("X", at(1), at(3), interval="book").version is None
    loft.export(tmp_path / "book.csv", interval="book")
    assert loft.import_files(tmp_path / "book.csv").version is None
    loft.write_book(frame(rows[1:3]), symbol="X")
    assert sizes() == [1, 2, 3, None, None, 6, 7]
    loft.write_book(frame(rows[3:4]), symbol="X")
    assert sizes() == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(("again", "sizes"), [(2, [1, 2, 2]), (0, [1, None, None])])
def test_a_batch_that_begins_amid_a_stamp_follows_its_stored_rows(loft, again, sizes):
    first = [(0, "bid", 1, 1, True), (1, "bid", 1, 2, False), (1, "bid", 1, 0, False)]
    second = [(1, "bid", 1, again, False), (2, "ask", 2, 1, False)]
    for rows in (first, second):
        loft.write_book(frame(rows), symbol="X")
    assert loft.book("X")["bid_size_1"].to_list() == sizes


@pytest.mark.parametrize(
    "bad", ["02:00:00,X,bid,1,,0", "02:00:00,X,bid,1,,1", "0,,,,,", "02:00:00,Y,up,1,2,0"]
)
def test_a_skipped_row_is_a_missed_update(loft, tmp_path, bad):
    rows = ["00:00:00,X,bid,1,1,1", "01:00:00,X,bid,1,1,0", bad]
    rows += [f"02:00:00,X,bid,1,3,{bad[-1].strip(',')}", "03:00:00,X,bid,1,4,1"]
    lines = ["time,symbol,side,price,size,snapshot", *(f"2024-06-03 {row}" for row in rows)]
    (tmp_path / "book.csv").write_text("\n".join(lines))
    loft.import_files(tmp_path / "book.csv", tz="UTC", skip_bad_rows=True)
    books = loft.book(at=[f"2024-06-03T0{hour}:00Z" for hour in (0, 2, 3)])
    assert books["bid_size_1"].to_list() == [1, None, 4]


def test_an_update_at_a_clock_time_that_never_was_is_missed(loft):
    clocks = [f"2024-03-10 0{hour}:30" for hour in (1, 2, 3)]
    rows = frame([(0, "bid", 1, 1, n == 0) for n in range(3)]).with_columns(time=pl.Series(clocks))
    loft.write_book(rows, symbol="X", tz="America/New_York", skip_bad_rows=True)
    assert loft.book("X")["bid_1"][-1] is None


def test_updates_that_run_backwards_are_refused(loft):
    with pytest.raises(InputError, match="run backwards"):
        loft.write_book(frame([(n, "bid", 1, n + 1, n == 0) for n in (2, 1, 0)]), symbol="X")


def test_later_updates_do_not_go_on_from_before_a_deleted_end(loft):
    rows = [(n, "bid", 1, n + 1, n in (0, 5)) for n in range(6)]
    loft.write_book(frame(rows[:4]), symbol="X")
    assert loft.delete("X", at(2), interval="book").rows == {"book": 2}
    assert loft.delete("X", at(2), interval="book").version is None
    loft.write_book(frame(rows[4:]), symbol="X")
    assert loft.book("X", at=map(at, range(6)))["bid_size_1"].to_list() == [1, 2, *[None] * 3, 6]
    loft.write_book(frame(rows), symbol="X")
    assert loft.book("X")["bid_size_1"].to_list() == [1, 2, 3, 4, 5, 6]

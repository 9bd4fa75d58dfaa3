"""Taking the rows of logs through the ordinary write path, and into versions."""

from __future__ import annotations

import io
import re
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from itertools import groupby, pairwise
from operator import itemgetter
from zlib import crc32

import polars as pl

from tickloft.kernels import threads
from tickloft.live import health, listening
from tickloft.live.listening import NOTES, Note
from tickloft.live.retractions import RETRACTIONS, Batch, retract, retractions_last
from tickloft.market.conditions import ConditionTable
from tickloft.market.schema import TICKS, Shape
from tickloft.sources.feed import LINE, SOURCE, Feed
from tickloft.store import logs
from tickloft.store.backends.folder import Folder
from tickloft.store.logs import Label, LogReader, Piece
from tickloft.store.state import State
from tickloft.store.store import Store
from tickloft.store.transaction import Transaction
from tickloft.write.options import WriteOptions
from tickloft.write.writer import WORKERS, Writer

_INPUT = re.compile(r"recorder (\w+) from byte (\d+)")


def new_log(folder: Folder) -> str:
    """A name for a log. Names sort by age, and end in a mark of this machine."""
    return f"{time.time_ns() // 1000:x}{secrets.token_hex(2)}{_machine(folder)}"


def _machine(folder: Folder) -> str:
    return f"{crc32(f'{socket.gethostname()} {folder.root}'.encode()):08x}"


def place_of_input(name: str) -> tuple[str, int] | None:
    """The log and position that a version's input began at. None if it came from no log."""
    return (found[1], int(found[2])) if (found := _INPUT.fullmatch(name)) else None


def fold(store: Store, state: State, *, ended_only: bool = False) -> None:
    """Make versions of what the logs hold, and delete what is then folded. Needs the write lock.

    With `ended_only`, the segment that a running recorder is writing is left for a later fold.
    """
    folder, pending = store.folder, Transaction(store, state, "record", None)
    # A recorder that is found dead has written all that it ever will, so look for the dead first.
    dead = {log for log in logs.segments(folder) if not logs.is_running(folder, log)}
    listed = logs.segments(folder)
    # Of a bucket's logs, this machine sees only its own.
    shared, mine = folder.storage_options is not None, _machine(folder)
    pending.logs = {
        log: position
        for log, position in state.version.logs.items()
        if log in listed or (shared and not log.endswith(mine))
    }

    def set_aside(rows: pl.DataFrame, name: str) -> None:
        rows.write_parquet(content := io.BytesIO())
        Folder(folder.root).put(f"{health.FOLDER}/{name}", content.getvalue())

    with threads.pool(WORKERS, "fold") as pool:
        for log, starts in listed.items():
            position = max(pending.logs.get(log, 0), starts[0])
            until = starts[-1] if ended_only and log not in dead else None
            with LogReader(folder, {log: position}) as reader:
                pieces = reader.read_log(log, starts)
                while (until is None or reader.positions[log] < until) and (
                    piece := next(pieces, None)
                ):
                    add_piece(pending, piece, pool, set_aside)
                    pending.logs = pending.logs | {log: piece.stop}
                    pending.commit()
            folded = pending.state.version.logs.get(log, 0)
            gone = [start for start, stop in pairwise(starts) if stop <= folded]
            logs.discard(folder, log, starts if log in dead else gone, whole=log in dead)


def add_piece(
    pending: Transaction,
    piece: Piece,
    pool: Executor,
    set_aside: Callable[[pl.DataFrame, str], None] | None = None,
) -> None:
    """Stage a piece's rows and notes.

    Rows that the store refuses must not hold up the others for ever. They are given to
    `set_aside`, with a name for their file, and their span becomes a gap.
    """
    writer = Writer(pending, WriteOptions(append=True), pool)
    name, refused = f"recorder {piece.log} from byte {piece.start}", list[Note]()

    def add(label: Label, rows: pl.DataFrame) -> None:
        if not (failures := writer.write(_feed(name, label, rows))):
            return
        symbols = rows["symbol"].unique(maintain_order=True)
        if len(symbols) > 1:
            in_first_half = rows["symbol"].is_in(symbols[: len(symbols) // 2].implode())
            add(label, rows.filter(in_first_half))
            add(label, rows.filter(~in_first_half))
            return
        file = f"refused-{piece.log}-{piece.start}-{len(refused)}.parquet"
        if set_aside:
            set_aside(rows, file)
        cause = str(failures[name]).removeprefix(f"{name}: ")
        reason = f"refused, and kept in {health.FOLDER}/{file}: {cause}"
        times = rows["time"].to_physical().to_numpy()
        refused.append(Note(symbols[0], label.table, int(times.min()), int(times.max()), reason))

    joined = []
    for label, rows in retractions_last(_joined(piece.batches)):
        if label.table == RETRACTIONS:
            if len(corrections := retract(pending, rows, label.calendar)):
                add(label._replace(table=TICKS.table), corrections)
            continue
        if label != NOTES:
            # The writer and the ledger both group rows by symbol, which is quicker by code.
            add(label, rows := rows.cast({"symbol": pl.Categorical}))
        joined.append((label, rows))
    pending.state = listening.with_piece(pending.state, piece._replace(batches=joined), refused)


def _joined(batches: list[Batch]) -> Iterator[Batch]:
    """One frame for each label, and another wherever a column changes its type."""
    for label, alike in groupby(batches, itemgetter(0)):
        run, types = list[pl.DataFrame](), dict[str, pl.DataType]()
        for _, rows in alike:
            if any(types.get(name, kind) != kind for name, kind in rows.schema.items()):
                yield label, pl.concat(run, how="diagonal")
                run, types = [], {}
            run.append(rows)
            types |= rows.schema
        yield label, pl.concat(run, how="diagonal")


def _feed(name: str, label: Label, rows: pl.DataFrame) -> Feed:
    shape = Shape.of_table(label.table)
    assert shape
    source = pl.lit(0, pl.UInt32).alias(SOURCE)
    rows = rows.with_row_index(LINE, 1).with_columns(source)
    feed = Feed([name], shape, [rows], calendar=label.calendar, vendor=label.vendor)
    feed.conditions = ConditionTable.from_text(label.conditions) if label.conditions else None
    if label.exchange:
        symbols = rows.select(pl.col("symbol").unique().cast(pl.String))
        feed.instruments = symbols.with_columns(source, exchange=pl.lit(label.exchange))
    return feed

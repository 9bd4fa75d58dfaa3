"""A recorder for rows from a source of the user's own."""

from __future__ import annotations

import polars as pl

from tickloft.errors import InputError, UsageError
from tickloft.live.accepting import Acceptor
from tickloft.live.health import Health
from tickloft.live.journal import Journal
from tickloft.live.listening import Note
from tickloft.market.intervals import MINUTE_NS
from tickloft.market.schema import BOOK, QUOTES, SHAPES, TICKS, Shape
from tickloft.market.spans import Bound, Moment
from tickloft.read.frames import AnyFrame
from tickloft.store.logs import Label
from tickloft.store.store import Store


class Recorder:
    """Takes live rows. Once a call has returned, reads give its rows and a kill cannot lose them.

    Get one from `Loft.recorder`, and close it or use it in a `with` block.
    """

    def __init__(self, store: Store, name: str, label: Label, tz: str | None = None) -> None:
        self._acceptors = {
            shape: Acceptor(store, shape, label._replace(table=shape.table), tz)
            for shape in (TICKS, QUOTES, BOOK)
        }
        self._journal = Journal(store, name)
        self._book_stamps: dict[str, int] = {}

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._journal.close(error if isinstance(error, Exception) else None)

    @property
    def health(self) -> Health:
        """Its rows, rate, lag and gaps so far."""
        return self._journal.health

    def ticks(self, frame: AnyFrame, *, symbol: str | None = None) -> None:
        """Record trades, as `write_ticks` takes them. Two with one `trade_id` are kept once."""
        self._add(TICKS, frame, symbol)

    def quotes(self, frame: AnyFrame, *, symbol: str | None = None) -> None:
        """Record quotes, as `write_quotes` takes them."""
        self._add(QUOTES, frame, symbol)

    def book(self, frame: AnyFrame, *, symbol: str | None = None) -> None:
        """Record a book's updates, as `write_book` takes them. A `gap` lasts until a snapshot."""
        acceptor = self._acceptors[BOOK]
        rows = acceptor.rows_of(frame, symbol)
        stamp = pl.col("time").to_physical()
        last = pl.col("symbol").replace_strict(
            self._book_stamps, default=None, return_dtype=pl.Int64
        )
        if len(late := rows.filter(last - stamp > MINUTE_NS)):
            raise InputError(
                f"an update of {late['symbol'][0]} is stamped over a minute before an earlier one, "
                "but a book's updates must come in their order of arrival; use `write_book`"
            )
        # As in a file, an update takes effect no sooner than the row before it.
        rows = rows.with_columns(time=pl.max_horizontal(stamp, last).cast(BOOK.time_type))
        self._journal.append(acceptor.label, rows)
        self._book_stamps.update(rows.group_by("symbol").agg(stamp.max()).iter_rows())

    def gap(self, start: Moment, end: Moment, reason: str, *, symbol: str | None = None) -> None:
        """Say that your source missed rows between two instants, of one symbol or of all."""
        first, last = Bound.parse(start).instant(), Bound.parse(end, last=True).instant(last=True)
        if first > last or not reason.strip():
            raise UsageError("a gap needs a start that is not after its end, and a reason")
        self._journal.note(Note(symbol, table, first, last, reason) for table in SHAPES)
        self.health.gaps += 1
        # A row with no level tells replays and exports too that a book is not known.
        if books := [name for name in self._book_stamps if symbol in (None, name)]:
            marks = pl.DataFrame({"symbol": books}).with_columns(
                time=pl.lit(first).cast(BOOK.time_type), side=None, price=None, size=None
            )
            self._add(BOOK, marks, None)

    def close(self) -> None:
        """Fold the log into a version, and stop."""
        self._journal.close()

    def _add(self, shape: Shape, frame: AnyFrame, symbol: str | None) -> None:
        acceptor = self._acceptors[shape]
        self._journal.append(acceptor.label, acceptor.rows_of(frame, symbol))

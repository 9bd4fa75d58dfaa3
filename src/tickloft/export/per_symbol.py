"""Regrouping a time-ordered stream by symbol, in one pass and bounded memory."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa

_CHUNK_ROWS = 1_000_000


def frames_per_symbol(
    batches: Iterable[pl.DataFrame], always: Iterable[str], spill: Path
) -> Generator[tuple[str, Iterator[pl.DataFrame]]]:
    """Each symbol's frames, with the columns in `always` and any others in which it has values.

    Chunks of rows are sorted by symbol into the file `spill`, which is then mapped and sliced.
    """
    pieces: dict[str, list[tuple[int, int, int]]] = {}  # chunk, offset, rows
    filled: dict[str, set[str]] = {}
    writer = None
    with pa.OSFile(str(spill), "wb") as file:
        for number, chunk in enumerate(_chunks(batches)):
            chunk = chunk.cast({"symbol": pl.String}).sort("symbol", maintain_order=True).rechunk()
            starts = chunk["symbol"].arg_unique().sort().to_list()
            table = chunk.to_arrow(compat_level=pl.CompatLevel.oldest())
            [record] = table.combine_chunks().to_batches()
            for start, end in zip(starts, [*starts[1:], len(chunk)], strict=True):
                symbol, rows = record["symbol"][start].as_py(), end - start
                pieces.setdefault(symbol, []).append((number, start, rows))
                used = filled.setdefault(symbol, set(always))
                unseen = [name for name in chunk.columns if name not in used]
                used.update(n for n in unseen if record[n].slice(start, rows).null_count < rows)
            writer = writer or pa.ipc.new_file(file, record.schema)
            writer.write_batch(record)
        if writer is None:
            return
        writer.close()
    with pa.memory_map(str(spill)) as mapped:
        reader = pa.ipc.open_file(mapped)
        chunks = [reader.get_batch(number) for number in range(reader.num_record_batches)]
        for symbol in sorted(pieces):
            columns = [name for name in reader.schema.names if name in filled[symbol]]
            slices = (chunks[n].slice(at, rows).select(columns) for n, at, rows in pieces[symbol])
            yield symbol, _chunks(map(pl.DataFrame, slices))


def _chunks(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The same rows, with small frames joined."""
    waiting: list[pl.DataFrame] = []
    rows = 0
    for batch in batches:
        waiting.append(batch)
        if (rows := rows + len(batch)) >= _CHUNK_ROWS:
            yield pl.concat(waiting)
            waiting, rows = [], 0
    if rows:
        yield pl.concat(waiting)

"""Exporting a replay to a file for each symbol, in one pass and bounded memory."""

from __future__ import annotations

import hashlib
import re
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import polars as pl
import pyarrow as pa

from tickloft.errors import UsageError
from tickloft.export.description import Description
from tickloft.export.files import export_file
from tickloft.export.formats import SUFFIXES, blaming, require_outside_stores

_CHUNK_ROWS = 1_000_000
_LONGEST = 80
_PLAIN = re.compile(rf"[A-Z0-9][A-Z0-9._-]{{0,{_LONGEST - 1}}}")
# Windows' device names, with any suffix, and the names that an import of a folder skips as notes.
_RESERVED = re.compile(r"(CON|PRN|AUX|NUL|COM\d|LPT\d|README|LICEN[CS]E)(\.|$)", re.IGNORECASE)


def export_each(
    frames: Iterable[pl.DataFrame], folder: Path, format: str, description: Description
) -> dict[Path, int]:
    """Write a file for each symbol. Gives the number of rows in each."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; name a folder to hold a file for each symbol")
    require_outside_stores(folder / "SYMBOL")
    with blaming(folder):
        folder.mkdir(parents=True, exist_ok=True)
    shape, written = description.shape, {}
    interval = description.interval.replace(" ", "-")
    ending = ("" if interval == "1d" else f".{interval}") + SUFFIXES[format][0]
    # The spill is as large as the rows, so it goes on the disk that the user chose for them.
    with (
        blaming(folder),
        tempfile.TemporaryDirectory(prefix=".", dir=folder, ignore_cleanup_errors=True) as scratch,
        closing(frames_per_symbol(frames, shape.schema, Path(scratch, "rows"))) as symbols,
    ):
        for symbol, own in symbols:
            path = folder / (file_stem(symbol) + ending)
            written[path] = export_file(own, path, format, description, [symbol])
    return written


def file_stem(symbol: str) -> str:
    """The symbol itself where that is safe everywhere, and else a safe spelling with a hash.

    Lower case counts as unsafe, since `ko` would overwrite `KO` on most Mac and Windows disks.
    """
    if _PLAIN.fullmatch(symbol) and not _RESERVED.match(symbol):
        return symbol
    safe = re.sub(r"[^A-Za-z0-9-]|^-", "_", symbol[:_LONGEST])
    return f"{safe}~{hashlib.sha256(symbol.encode()).hexdigest()[:12]}"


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

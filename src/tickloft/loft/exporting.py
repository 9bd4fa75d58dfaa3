"""Verbs that write rows out as files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal

import polars as pl

from tickloft.loft.base import retried_after_prune
from tickloft.loft.reading import Adjust, Hours, Reading
from tickloft.market.spans import Moment
from tickloft.read.frames import Frame
from tickloft.read.selection import Symbols
from tickloft.store.versions import AsOf


class Exporting(Reading[Frame]):
    @retried_after_prune
    def export(
        self,
        path: str | os.PathLike[str],
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str = "1d",
        adjust: Adjust = "none",
        hours: Hours | None = None,
        as_of: AsOf | None = None,
        format: Literal["csv", "parquet", "arrow", "xlsx", "hdf5", "json"] | None = None,
        per_symbol: bool = False,
    ) -> dict[Path, int]:
        """Write the rows of `replay` to a file, and give each file written with its row count.

        The file says what its import needs, such as the basis, calendar and condition table. A file
        that exists is replaced, once the new one is whole.

        Args:
            path: The file or, with `per_symbol=True`, the folder.
            format: By default what the suffix names, or CSV with `per_symbol=True`.
            per_symbol: Write a file for each symbol that has rows.
            others: As for `replay`.

        Example:
            >>> loft.export("fake.parquet", "FAKE", "2024", adjust="all")
        """
        from tickloft.export.description import Description
        from tickloft.export.files import export_file, or_empty
        from tickloft.export.formats import choose_format
        from tickloft.sources.databases.address import refuse_database_urls

        refuse_database_urls((path,), "export_database(url), or the command export --to URL")
        target = Path(path).expanduser()
        chosen = choose_format(format or ("csv" if per_symbol else None), target)
        state, _, names, *_ = self._select(symbols, None, None, as_of)
        if state.committed is state:  # else no version has the rows that recorders have just taken
            as_of = state.version.number or None
        frames = self._in_polars().replay(
            names, start, end, interval=interval, adjust=adjust, hours=hours, as_of=as_of
        )
        description = Description(state, interval, adjust, end, hours)
        if per_symbol:
            from tickloft.export.per_symbol import export_each

            return export_each(frames, target, chosen, description)
        frames = or_empty(frames, lambda: pl.DataFrame(schema=description.shape.schema))
        return {target: export_file(frames, target, chosen, description, names)}

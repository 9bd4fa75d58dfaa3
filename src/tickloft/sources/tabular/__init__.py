"""Price files and frames, read into feeds.

An input is unpacked (`inputs`), split into cells (`delimited`, `documents`, `frames`), understood
(`rewrites`, then `plan`, with `columns`, `layouts`, `stamps` and `numbers`) and converted
(`convert`, with `cleaning`, `markers`, `spacing` and `timeline`). `conventions` holds vendors' rows
to the same rules, and `small_table` reads tables that hold no prices.
"""

from tickloft.sources.tabular.inputs import is_clutter
from tickloft.sources.tabular.numbers import type_text
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.preview import Preview, preview_feed, preview_files
from tickloft.sources.tabular.reader import read_bytes, read_files, read_frame
from tickloft.sources.tabular.small_table import TypedRows, read_small_table

__all__ = [
    "Preview",
    "ReadOptions",
    "TypedRows",
    "is_clutter",
    "preview_feed",
    "preview_files",
    "read_bytes",
    "read_files",
    "read_frame",
    "read_small_table",
    "type_text",
]

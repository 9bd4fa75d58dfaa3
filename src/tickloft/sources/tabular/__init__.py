"""Price files and frames, read into feeds.

An input is unpacked (`inputs`), split into cells (`delimited`, `documents`, `frames`), understood
(`plan`, with `columns`, `layouts`, `stamps` and `numbers`) and converted (`convert`, `timeline`).
"""

from tickloft.sources.tabular.inputs import is_clutter
from tickloft.sources.tabular.numbers import type_text
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.preview import Preview, preview_feed, preview_files
from tickloft.sources.tabular.reader import read_bytes, read_files, read_frame

__all__ = [
    "Preview",
    "ReadOptions",
    "is_clutter",
    "preview_feed",
    "preview_files",
    "read_bytes",
    "read_files",
    "read_frame",
    "type_text",
]

"""Writes a snapshot of invented companies with whichever pandas runs this script."""

import bz2
import pickle
from pathlib import Path

import pandas as pd

frame = pd.DataFrame(
    {
        "last": ["28.570", "1 058.010(c)", "0.000(c)", "3.2 (s)"],
        "volume": [505353, 0, 0, 2**33],
        "symbol": ["1rPZZA", "1rPZZB", "1rPZZBNV", "FF11_ZZC"],
        "name": ["SOCI\u00c9T\u00c9 A", "B", "B", None],
    },
    columns=["last", "volume", "symbol", "name"],
).set_index("symbol", drop=False)
for protocol in (2, 4):
    name = f"pandas-{pd.__version__}-protocol-{protocol}.bz2"
    with bz2.open(Path(__file__).with_name(name), "wb") as file:
        pickle.dump(frame, file, protocol)

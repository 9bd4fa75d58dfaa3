"""Writes a small store of adjusted series as `adjusted-N.tar.gz`, where N is the argument.

Run it with the last release of format N installed. It uses only what all releases have.
"""

import re
import sys
import tarfile
import tempfile
from datetime import date
from pathlib import Path

import polars as pl

import tickloft

# Each symbol's basis, and whether its downloads list their actions.
FORMS = {
    "ALL": ("all", True),
    "APART": ("all", True),
    "SPLITS": ("splits", True),
    "UNKNOWN": (None, False),
}
# Day of June, close before and after dividends, volume, dividend and split.
FIRST = [(3, 100, 99, 1000, 0, 1), (4, 99, 99, 1000, 1, 1), (5, 99, 99, 1000, 0, 1)]
LATER = [(5, 49.5, 49.5, 2000, 0, 1), (6, 49.5, 49.5, 2000, 0, 2)]


def write(loft, symbol, rows, **options):
    basis, lists_actions = FORMS[symbol]
    bars = []
    for day, close, adjusted, volume, dividend, split in rows:
        price = float(close if basis == "splits" else adjusted)
        bar = {"time": date(2024, 6, day), "low": price * 0.9, "close": price, "volume": volume}
        bars.append(bar | ({"dividend": dividend, "split": split} if lists_actions else {}))
    options = {"symbol": symbol, "interval": "1d", "basis": basis} | options
    return loft.write_bars(pl.DataFrame(bars), **options)


def write_stepped(loft, closes, adjusted, first=3):
    """Raw bars whose splits show only in `adj_close`."""
    days = [date(2024, 6, first + n) for n in range(len(closes))]
    bars = pl.DataFrame({"time": days, "close": closes, "adj_close": adjusted, "volume": 1000})
    return loft.write_bars(bars, symbol="STEPPED", interval="1d", basis="raw")


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    disposable = ("cache", "scratch", "readers", "activity", "write.lock")
    return None if Path(member.name).name in disposable else member


def main():
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "loft")
        for symbol in FORMS:
            write(tickloft.open(store), symbol, FIRST)
        write_stepped(tickloft.open(store), [120.0, 60, 50], [50.0, 50, 50])
        for commit in store.glob("*/_delta_log/*.json"):  # Delta notes where a table was created
            commit.write_bytes(re.sub(rb'file:[^"]*/loft/', b"file:///loft/", commit.read_bytes()))
        with tarfile.open(
            Path(__file__).with_name(f"adjusted-{sys.argv[1]}.tar.gz"), "w:gz"
        ) as tar:
            tar.add(store, "loft", filter=anonymous)


if __name__ == "__main__":
    main()

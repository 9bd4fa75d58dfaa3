from datetime import date, timedelta

import polars as pl

FIRST_DAY = date(2024, 1, 1)


def bars(symbol, *closes, first=0):
    """Daily bars on consecutive days, from `first` days after FIRST_DAY."""
    days = [FIRST_DAY + timedelta(first + index) for index in range(len(closes))]
    return pl.DataFrame({"time": days, "symbol": symbol, "close": map(float, closes)})


def write(loft, symbol, *closes, first=0):
    return loft.write_bars(bars(symbol, *closes, first=first), interval="1d")


def closes(loft, as_of=None):
    found = {}
    for symbol, close in loft.bars(as_of=as_of).select("symbol", "close").rows():
        found.setdefault(symbol, []).append(close)
    return found


def history(loft):
    return {number: closes(loft, number) for number in range(1, loft.version + 1)}


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)

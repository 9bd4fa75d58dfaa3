"""The parser's loop. Importing this compiles it; `machine_code` keeps the result.

It takes bare pointers and raises nothing, so the compiled code needs neither Numba nor Python.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import cfunc, njit, types

from tickloft.sources.plain_csv import DATE, OPTIONAL_NUMBER, RECENT_BITS, SKIP, STAMP, TEXT

# A mantissa and a power of ten that are both exact divide to the correctly rounded double.
_POWERS = 10.0 ** np.arange(19)
_EXACT = 2**53
_STAMP_DIGITS = 13  # milliseconds, from 2001 to 2286
_PLACES = 10 ** np.arange(_STAMP_DIGITS - 1, -1, -1)
_MONTH_DAYS = np.array([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DAYS_BEFORE = np.cumsum(_MONTH_DAYS) - _MONTH_DAYS
_WIDTHS = np.array([_STAMP_DIGITS, len("2024-01-02")])  # of a STAMP and of a DATE
_NULL = np.frombuffer(b"null", np.uint8)  # Yahoo's missing number
_SHORT_TEXT = 8  # bytes, which fit in one number
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)
_LINE_FEED, _RETURN, _QUOTE, _COMMA, _MINUS, _POINT, _ZERO = b'\n\r",-.0'


@njit(inline="always")
def _fixed_digits(text: Any, at: np.uint64, count: int) -> np.int64:
    """The number in `count` bytes, or -1. Unrolled, so there is no branch to mispredict."""
    number, worst = np.int64(0), np.uint8(0)
    for place in range(count):
        digit = np.uint8(text[at + np.uint64(place)] - _ZERO)
        number += np.int64(digit) * _PLACES[place - count + _STAMP_DIGITS]
        worst = digit if digit > worst else worst
    return number if worst < 10 else np.int64(-1)


@njit(inline="always")
def _date(text: Any, at: np.uint64) -> tuple[np.int64, bool]:
    """The days from 1970 to a YYYY-MM-DD, and whether it is one."""
    year, month = _fixed_digits(text, at, 4), _fixed_digits(text, at + np.uint64(5), 2)
    day = _fixed_digits(text, at + np.uint64(8), 2)
    dashed = text[at + np.uint64(4)] == _MINUS and text[at + np.uint64(7)] == _MINUS
    if not (dashed and 1900 < year < 2100 and 1 <= month <= 12):  # every fourth year leaps
        return np.int64(0), False
    leap = year & 3 == 0
    days = (year - 1970) * 365 + ((year - 1969) >> 2) + _DAYS_BEFORE[month] + day - 1
    valid = 1 <= day <= _MONTH_DAYS[month] + (leap and month == 2)
    return days + (leap and month > 2), bool(valid)


_BYTES, _WHOLE, _CODES, _FLOATS = map(
    types.CPointer, (types.uint8, types.int64, types.uint32, types.float64)
)
_SIGNATURE = types.int64(
    _BYTES, *[_WHOLE] * 8, _FLOATS, _CODES, _BYTES, _CODES, _CODES, *[types.int64] * 7
)


@cfunc(_SIGNATURE, error_model="numpy")
def parse(
    text: Any,
    starts: Any,
    stops: Any,
    counts: Any,
    roles: Any,
    slots: Any,
    distinct: Any,
    recent: Any,
    times: Any,
    numbers: Any,
    codes: Any,
    letters: Any,
    offsets: Any,
    recent_codes: Any,
    members: int,
    columns: int,
    earliest_ms: int,
    latest_ms: int,
    rows_before: int,
    most_rows: int,
    most_letters: int,
) -> int:
    """Parse each member's rows, which end in a line feed, into the arrays of `Cells`.

    `counts` gets each member's number of rows, or -1 if it is turned down. Gives whether all
    were in order.
    """
    one, last_column = np.uint64(1), columns - 1
    row, in_order = rows_before, True
    for member in range(members):
        at, stop, first_row = np.uint64(starts[member]), np.uint64(stops[member]), row
        previous, plain = np.int64(earliest_ms), True
        while at < stop and plain:
            if text[at] == _LINE_FEED or text[at] == _RETURN:
                at += one
                continue
            for column in range(last_column + 1):
                role, byte = roles[column], text[at]
                field = begin = at
                if role >= SKIP:
                    word = np.int64(0)
                    while byte > _COMMA and byte < 128:
                        word = word << 8 | np.int64(byte)
                        at += one
                        byte = text[at]
                    # Spaces and punctuation are rare, and fine between other characters.
                    while 32 <= byte < 128 and byte != _COMMA and byte != _QUOTE and at > begin:
                        word = word << 8 | np.int64(byte)
                        at += one
                        byte = text[at]
                    plain = word & 255 != 32
                    if role == TEXT:
                        held, short = slots[column], at - begin <= _SHORT_TEXT
                        scrambled = np.uint64(word) * _SCRAMBLE >> np.uint64(64 - RECENT_BITS)
                        place = (held << RECENT_BITS) + np.int64(scrambled)
                        code = np.int64(recent_codes[place])
                        if not short or recent[place] != word:
                            code = distinct[held] = distinct[held] + 1
                            filled = np.int64(offsets[held * most_rows + code])
                            for source in range(begin, at):
                                letters[held * most_letters + filled] = text[source]
                                filled += 1
                            offsets[held * most_rows + code + 1] = filled
                            recent[place], recent_codes[place] = word if short else -1, code
                        codes[held * most_rows + row] = code
                elif role <= DATE and at + np.uint64(_WIDTHS[role]) >= stop:
                    plain = False  # reading it whole would run past the end
                elif role == DATE:
                    times[row], plain = _date(text, at)
                    at += np.uint64(_WIDTHS[DATE])
                    byte = text[at]
                elif role == STAMP:
                    stamp = _fixed_digits(text, at, _STAMP_DIGITS)
                    at += np.uint64(_STAMP_DIGITS)
                    byte = text[at]
                    plain = bool(stamp >= 0 and earliest_ms <= stamp <= latest_ms)
                    in_order &= bool(stamp >= previous)
                    previous = stamp
                    times[row] = stamp * 1_000_000
                else:
                    negative = byte == _MINUS
                    if negative:
                        at += one
                        begin, byte = at, text[at]
                    mantissa, decimals = np.int64(0), np.uint64(0)
                    while np.uint8(byte - _ZERO) < 10:
                        mantissa = mantissa * 10 + np.int64(byte - _ZERO)
                        at += one
                        byte = text[at]
                    digits = at - begin
                    if byte == _POINT:
                        at += one
                        begin, byte = at, text[at]
                        while np.uint8(byte - _ZERO) < 10:
                            mantissa = mantissa * 10 + np.int64(byte - _ZERO)
                            at += one
                            byte = text[at]
                        decimals = at - begin
                    plain = bool(digits > 0 and digits + decimals <= 18 and mantissa <= _EXACT)
                    if plain:
                        number = mantissa / _POWERS[decimals]
                        numbers[slots[column] * most_rows + row] = -number if negative else number
                    elif role == OPTIONAL_NUMBER and at == field:
                        for letter in range(len(_NULL)):
                            if byte != _NULL[letter]:
                                break
                            at += one
                            byte = text[at]
                        plain = bool(at == field or at - field == len(_NULL))
                        numbers[slots[column] * most_rows + row] = np.nan
                if column == last_column and byte == _RETURN:
                    at += one
                    byte = text[at]
                if not plain or byte != (_LINE_FEED if column == last_column else _COMMA):
                    plain = False
                    break
                at += one
            row += 1
        counts[member] = row - first_row if plain else -1
        if not plain:
            row = first_row
    return int(in_order)

"""The compiled parser's loop. Importing this loads Numba, which takes a third of a second."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit, types

# What a column holds.
STAMP, DATE, NUMBER, SKIP, TEXT = range(5)
RECENT_BITS = 15  # a column's recent texts are looked up in a table of 2**15 places
# A mantissa and a power of ten that are both exact divide to the correctly rounded double.
_POWERS = 10.0 ** np.arange(19)
_EXACT = 2**53
_STAMP_DIGITS = 13  # milliseconds, from 2001 to 2286
_PLACES = 10 ** np.arange(_STAMP_DIGITS - 1, -1, -1)
_WIDTHS = np.array([_STAMP_DIGITS, len("2024-01-02")], np.uint64)  # of a STAMP and of a DATE
_FIRST_YEAR, _YEARS = 1900, 200
_MONTH_STARTS = (
    (np.datetime64(f"{_FIRST_YEAR}-01") + np.arange(12 * _YEARS + 1)).astype("M8[D]").view(np.int64)
)
_WORD_BYTES = 8
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)
_LINE_FEED, _RETURN, _QUOTE, _COMMA, _MINUS, _POINT, _ZERO = b'\n\r",-.0'


@njit(inline="always")
def _digits(text: Any, at: np.uint64, count: int) -> np.int64:
    """The number in `count` bytes, or -1. Unrolled, so there is no branch to mispredict."""
    number, worst = np.int64(0), np.uint8(0)
    for place in range(count):
        digit = np.uint8(text[at + np.uint64(place)] - _ZERO)
        number += np.int64(digit) * _PLACES[_STAMP_DIGITS - count + place]
        worst = digit if digit > worst else worst
    return number if worst < 10 else np.int64(-1)


@njit(inline="always")
def _date(text: Any, at: np.uint64) -> tuple[np.int64, bool]:
    """The days from 1970 to the YYYY-MM-DD that begins here, and whether it is one."""
    year, month = _digits(text, at, 4) - _FIRST_YEAR, _digits(text, at + np.uint64(5), 2)
    day = _digits(text, at + np.uint64(8), 2)
    valid = (text[at + np.uint64(4)] == _MINUS) & (text[at + np.uint64(7)] == _MINUS) & (day > 0)
    valid &= (year >= 0) & (year < _YEARS) & (month > 0) & (month <= 12)
    months = (12 * year + month - 1) * valid
    days = _MONTH_STARTS[np.uint64(months)] + day - 1
    return days, valid & (days < _MONTH_STARTS[np.uint64(months + 1)])


_SIGNATURE = (
    types.Array(types.uint8, 1, "C", readonly=True),
    *[types.int64[::1]] * 4,
    types.UniTuple(types.int64, 2),
    *(types.int64[::1], types.float64[:, ::1], types.uint32[:, ::1]),
    *(types.int64[::1], types.uint8[:, ::1], types.uint32[:, ::1]),
)


# With a signature, importing this module loads the machine code, and the first call does not.
@njit(_SIGNATURE, cache=True, nogil=True, error_model="numpy")
def parse(
    text: Any,
    starts: Any,
    stops: Any,
    roles: Any,
    slots: Any,
    plausible_ms: tuple[int, int],
    times: Any,
    numbers: Any,
    codes: Any,
    last_codes: Any,
    letters: Any,
    offsets: Any,
) -> Any:
    """Parse the pieces text[start:stop], which end in a line feed, into the last six arrays.

    Gives each piece's number of rows, or -1 if it is not plain. No bounds are checked.
    A text cell gets a code: 0 for null, and a new one for any text that was not seen recently.
    """
    counts = np.empty(len(starts), np.int64)
    recent = np.zeros((len(codes), 2**RECENT_BITS), np.int64)
    recent_codes = np.zeros(recent.shape, np.uint32)
    one, last_column = np.uint64(1), len(roles) - 1
    row = np.uint64(0)
    for piece in range(len(starts)):
        at, stop, first_row = np.uint64(starts[piece]), np.uint64(stops[piece]), row
        plain = True
        while at < stop and plain:
            if text[at] == _LINE_FEED or text[at] == _RETURN:
                at += one
                continue
            for column in range(last_column + 1):
                role, byte = roles[column], text[at]
                begin = at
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
                        held, length = slots[column], np.int64(at - begin)
                        place = np.uint64(word) * _SCRAMBLE >> np.uint64(64 - RECENT_BITS)
                        code = np.int64(recent_codes[held, place])
                        known = recent[held, place] == word
                        # The word holds a text's last eight bytes, so a longer one needs more.
                        if known and length >= _WORD_BYTES:
                            filled = np.int64(offsets[held, code])
                            known = offsets[held, code + 1] - filled == length
                            for letter in range(length - _WORD_BYTES if known else 0):
                                given = text[begin + np.uint64(letter)]
                                known &= letters[held, filled + letter] == given
                        if not known:
                            code = last_codes[held] = last_codes[held] + 1
                            filled = np.int64(offsets[held, code])
                            for source in range(begin, at):
                                letters[held, filled] = text[source]
                                filled += 1
                            offsets[held, code + 1] = filled
                            recent[held, place] = word
                            recent_codes[held, place] = code
                        codes[held, row] = code
                elif role <= DATE and at + _WIDTHS[role] >= stop:
                    plain = False  # reading it whole would run past the end
                elif role == DATE:
                    times[row], plain = _date(text, at)
                    at += _WIDTHS[DATE]
                    byte = text[at]
                elif role == STAMP:
                    stamp = times[row] = _digits(text, at, _STAMP_DIGITS)
                    at += _WIDTHS[STAMP]
                    byte = text[at]
                    plain = bool(stamp >= 0 and plausible_ms[0] <= stamp <= plausible_ms[1])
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
                        numbers[slots[column], row] = -number if negative else number
                if column == last_column and byte == _RETURN:
                    at += one
                    byte = text[at]
                if not plain or byte != (_LINE_FEED if column == last_column else _COMMA):
                    plain = False
                    break
                at += one
            row += one
        counts[piece] = np.int64(row - first_row) if plain else -1
        if not plain:
            row = first_row
    return counts

"""Trade conditions: which trades set a bar's prices, and which count towards its volume."""

from __future__ import annotations

import os
import re
import tomllib
from dataclasses import dataclass, field
from enum import IntFlag
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from tickloft.errors import InputError, UsageError

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Use(IntFlag):
    """What a trade may update."""

    INTRADAY_PRICES = 1
    DAILY_RANGE = 2
    DAILY_ENDS = 4  # the open and the close
    VOLUME = 8
    SESSION_ONLY = 16  # cleared on the closing auction, which counts although it prints late


EVERY_USE = int(~Use(0))

# A rule's effect is what it takes away, so a trade keeps what all of its rules allow.
_EFFECTS = {
    "ignore": Use.INTRADAY_PRICES | Use.DAILY_RANGE | Use.DAILY_ENDS | Use.VOLUME,
    "volume_only": Use.INTRADAY_PRICES | Use.DAILY_RANGE | Use.DAILY_ENDS,
    "price_only": Use.VOLUME,
    "extended_hours": Use.DAILY_RANGE | Use.DAILY_ENDS,
    "late": Use.INTRADAY_PRICES | Use.DAILY_ENDS,
    "closing_auction": Use.SESSION_ONLY,
}
_LIST_TESTS = ("codes", "codes_except", "values", "values_except")
_BIT_TESTS = ("bits", "no_bits")
_CODE = {"words": re.compile(r"[^\s_,;|\[\]\"']+"), "letters": re.compile(r"\S")}
_MAX_FILE_BYTES = 1 << 20

_BUILT_IN = {
    "finnhub-us": """\
[[rule]]
codes = [16, 20]  # the official close and open repeat the auction's size
effect = "ignore"

[[rule]]  # average price, odd lot, contingent and the like, and codes of unknown meaning
codes_except = [
    1, 2, 4, 6, 7, 8, 9, 11, 13, 14, 15, 18, 19, 21, 23, 24, 28, 29, 30, 31, 32, 33, 34, 35, 36,
    39, 41,
]
effect = "volume_only"

[[rule]]
codes = [9, 21, 30, 32]
effect = "late"

[[rule]]
codes = [24]  # Form T
effect = "extended_hours"

[[rule]]
codes = [39]  # the corrected close
effect = "price_only"

[[rule]]
codes = [35, 36, 39]
effect = "closing_auction"
""",
    "massive-us": """\
[[rule]]
codes = [15, 16]  # the official close and open repeat the auction's size
effect = "ignore"

[[rule]]  # average price, cash, next day, price variation, seller, odd lot and contingent
codes = [2, 7, 13, 20, 21, 29, 37, 52, 53]
effect = "volume_only"

[[rule]]  # bunched sold, derivatively priced, prior reference price and out of sequence
codes = [5, 10, 22, 32, 33]
effect = "late"

[[rule]]
codes = [12]  # Form T
effect = "extended_hours"

[[rule]]
codes = [38]  # the corrected close
effect = "price_only"

[[rule]]
codes = [8, 38]
effect = "closing_auction"
""",
    "lean-us": """\
[[rule]]
bits = 0x5000000  # the official close and open repeat the auction's size
effect = "ignore"

[[rule]]
no_bits = 0x65C7
effect = "volume_only"

[[rule]]
column = "suspicious"
values = [1]
effect = "volume_only"

[[rule]]
bits = 0x2400  # Form T and extended hours
effect = "extended_hours"

[[rule]]
bits = 0x80
effect = "closing_auction"
""",
}


def _as_text(value: object) -> str:
    """One spelling for a value that files and frames may hold as text, a number or a boolean."""
    text = str(value).strip()
    return {"true": "1", "false": "0"}.get(text.lower(), text.removesuffix(".0"))


@dataclass(frozen=True)
class _Rule:
    column: str
    test: str
    operand: Any  # a set of texts, or a mask
    removes: int

    def matches(self, value: str | int | float | None, code: re.Pattern[str]) -> bool:
        text = "" if value is None else _as_text(value)
        if self.test in _BIT_TESTS:
            try:
                bits = int(text or "0", 16 if isinstance(value, str) else 10)
            except ValueError:
                raise InputError(
                    f"{self.column} holds {value!r}, but the condition table tests it as a "
                    "hexadecimal bit mask"
                ) from None
            return bool(bits & self.operand) == (self.test == "bits")
        found = set(code.findall(text) if self.test.startswith("codes") else [text]) - {""}
        return bool(found - self.operand if self.test.endswith("except") else found & self.operand)


@dataclass(frozen=True)
class ConditionTable:
    """Rules that each take some uses away from the trades they match.

    Two tables are equal when their rules are.
    """

    rules: tuple[_Rule, ...]
    code_style: str
    text: str = field(compare=False, repr=False)

    @staticmethod
    def from_text(text: str, source: str = "the condition table") -> ConditionTable:
        """Parse a table's TOML, or the name of a built-in table."""
        try:
            document = tomllib.loads(_BUILT_IN.get(text, text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{source} is not valid TOML: {error}") from None
        style, rules = document.pop("code_style", "words"), document.pop("rule", None)
        if document or not rules or not isinstance(rules, list) or str(style) not in _CODE:
            raise InputError(
                f"{source} must hold [[rule]] sections, and at most "
                'code_style = "words" or "letters" beside them'
            )
        parsed = (_parse_rule(rule, f"{source}, rule {n}") for n, rule in enumerate(rules, 1))
        return ConditionTable(tuple(parsed), style, text)

    def to_text(self) -> str:
        """What `from_text` turns back into this table."""
        return self.text

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of ticks that the rules read."""
        return tuple(dict.fromkeys(rule.column for rule in self.rules))

    def uses(self, ticks: pl.DataFrame) -> NDArray[np.uint8]:
        """The `Use` bits of each tick. A column that the ticks lack counts as empty."""
        uses = np.full(ticks.height, EVERY_USE, np.uint8)
        for name in self.columns:
            if name in ticks.columns:
                uses &= self._column_uses(ticks.get_column(name))
            else:
                uses &= self._value_uses(name, None)
        return uses

    def _column_uses(self, column: pl.Series) -> NDArray[np.uint8]:
        """The `Use` bits that one column allows each tick. Each distinct value is tested once."""
        name, column = column.name, column.alias("value")  # Polars reads some names as patterns
        if isinstance(column.dtype, pl.List):
            column = column.cast(pl.List(pl.String)).list.join(",")
        if column.dtype == pl.String:
            column = column.cast(pl.Categorical(pl.Categories.random()))
        if isinstance(column.dtype, pl.Enum):
            distinct = column.dtype.categories.cast(column.dtype)
        else:
            distinct = column.unique().drop_nulls()
        judged = [self._value_uses(name, value) for value in distinct]
        blank = self._value_uses(name, None)
        if not judged:
            return np.full(len(column), blank, np.uint8)
        if not isinstance(column.dtype, pl.Categorical | pl.Enum):
            found = column.replace_strict(distinct, judged, default=blank, return_dtype=pl.UInt8)
            return found.to_numpy()
        codes = distinct.to_physical().to_numpy()
        lookup = np.full(int(codes.max()) + 2, blank, np.uint8)
        lookup[codes] = judged
        return lookup.take(column.to_physical().fill_null(len(lookup) - 1).to_numpy())

    def _value_uses(self, column: str, value: str | int | float | None) -> int:
        uses = EVERY_USE
        for rule in self.rules:
            if rule.column == column and rule.matches(value, _CODE[self.code_style]):
                uses &= ~rule.removes
        return uses


def _parse_rule(rule: Any, where: str) -> _Rule:
    tests = (*_LIST_TESTS, *_BIT_TESTS)
    keys = set(rule) - {"column", "effect"} if isinstance(rule, dict) else set()
    if len(keys) != 1 or (test := keys.pop()) not in tests:
        raise InputError(f"{where}: give an effect and exactly one of {', '.join(tests)}")
    if str(rule.get("effect")) not in _EFFECTS:
        raise InputError(f"{where}: effect must be one of {', '.join(_EFFECTS)}")
    operand = rule[test]
    if test in _BIT_TESTS:
        if type(operand) is not int or operand <= 0:
            raise InputError(f"{where}: {test} must be a mask without quotes, like 0x65C7")
    elif isinstance(operand, list) and not any(isinstance(v, list | dict) for v in operand):
        operand = frozenset(map(_as_text, operand))
    else:
        raise InputError(f'{where}: {test} must be a list, like [12, "I"]')
    column = str(rule.get("column", "conditions")).lower()
    return _Rule(column, test, operand, int(_EFFECTS[rule["effect"]]))


def load_conditions(name_or_path: str | os.PathLike[str]) -> ConditionTable:
    """A built-in table by its name, or a user's from its TOML file."""
    name = os.fspath(name_or_path)
    if name in _BUILT_IN:
        return ConditionTable.from_text(name)
    try:
        with Path(name).open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"conditions {name!r} is neither {' nor '.join(_BUILT_IN)} nor a readable file "
            f"({error.strerror})"
        ) from None
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{name} is over 1 MB, too large for a condition table")
    try:
        return ConditionTable.from_text(content.decode("utf-8-sig"), name)
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text, as TOML must be: {error}") from None

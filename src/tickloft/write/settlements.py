"""Answers about one symbol's action or prices, as `settle=` spells them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from tickloft.errors import Answer, UsageError
from tickloft.market.actions import NO_ACTION

OF_PRICES = "prices"  # an answer about the scale of prices, where the others are about an action


class Settlement(NamedTuple):
    symbol: str
    day: date
    kind: str
    amount: float

    def __str__(self) -> str:
        return f"{self.symbol} {self.day} {self.kind}={self.amount:.12g}"

    @classmethod
    def parse(cls, answer: str) -> Settlement:
        try:
            symbol, day, fix = answer.rsplit(None, 2)
            kind, amount = fix.split("=")
            is_possible = 0 < float(amount) < math.inf or float(amount) == NO_ACTION.get(kind)
            if kind in (*NO_ACTION, OF_PRICES) and is_possible:
                return cls(symbol, date.fromisoformat(day), kind, float(amount))
        except (AttributeError, ValueError):
            pass
        raise UsageError(
            f"`settle=` takes a symbol, a day and an action, as in 'IR 2020-03-02 split=1', "
            f"not {answer!r}"
        )


def parse_settlements(answers: str | Iterable[str]) -> tuple[Settlement, ...]:
    return tuple(map(Settlement.parse, [answers] if isinstance(answers, str) else answers))


def settling(text: str, *answers: Settlement) -> Answer:
    """The choice that gives these answers."""
    spelt = list(map(str, answers))
    return Answer(text, {"settle": spelt if spelt[1:] else spelt[0]})

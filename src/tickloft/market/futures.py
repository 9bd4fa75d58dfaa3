"""Names of continuous futures, such as ES.v.0, spelt as Databento spells them."""

from __future__ import annotations

import re
from typing import NamedTuple

_NAME = re.compile(r"(.+)\.([cvn])\.(0|[1-9]\d{0,2})")
_MEASURES = {"c": None, "v": "volume", "n": "open_interest"}


class RollRule(NamedTuple):
    """Which of a root's contracts a continuous series holds."""

    root: str
    measure: str | None  # the column that ranks the contracts; None ranks them by expiry
    rank: int  # 0 for the front contract

    @staticmethod
    def of(name: str) -> RollRule | None:
        """The rule that a name such as ES.v.0 spells. None for any other name."""
        parts = _NAME.fullmatch(name)
        return RollRule(parts[1], _MEASURES[parts[2]], int(parts[3])) if parts else None

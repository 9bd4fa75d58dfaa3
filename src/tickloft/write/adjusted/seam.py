"""What is known where a stored series and its new inputs meet, and the usual answers about it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tickloft.errors import Answer, ConflictError
from tickloft.market.calendars import date_of, get_calendar
from tickloft.write.adjusted.proofs import Action, Scale
from tickloft.write.adjusted.samples import Piece
from tickloft.write.adjusted.stored import (
    APPEND,
    ASSUMED_CALENDAR,
    StoredSeries,
)
from tickloft.write.identity.checks import Labels
from tickloft.write.settlements import OF_PRICES, Settlement

ONE_DOWNLOAD = Answer("They are on one scale, as parts of one download are", {"append": True})
SEPARATE = Answer(
    "They are separate downloads, each adjusted up to its last bar", {"adjusted_to": "last"}
)
HELD_BY = {"raw": (), "splits": ("split",), "all": ("split", "dividend", "factor")}
FORMULAS_DIFFER = 5e-4  # by less, it does not matter which formula a vendor has for dividends


class UnprovenError(ConflictError):
    """An input cannot be brought to the scale of its series."""


class Seam:
    """The facts that every proof uses. The pieces are in order of time, and none overlap."""

    def __init__(
        self,
        stored: StoredSeries,
        key: str,
        pieces: Sequence[Piece],
        stated: tuple[int | None, str | None],
        labels: Labels,
        answers: Sequence[Settlement] | None = None,
    ) -> None:
        """`stated` is the day up to which the pieces are adjusted, and how that is known.

        `answers` are those of `settle=`, or None if the caller takes none about a scale.
        """
        self._answers = answers
        self._stored, self._key, self._pieces = stored, key, pieces
        self._symbol = stored.state.instruments.symbol_of(key)
        self._calendar, self._vendor = labels.calendar or stored.calendar(key), labels.vendor
        self._market = get_calendar(self._calendar or ASSUMED_CALENDAR)
        self._basis, self._series = stored.basis, stored.of.get(key)
        self._stated_day, self._by = stated
        self._remembered = self._series.adjusted_by if self._series else None
        self._appended = False
        self.is_corrected = False  # whether the user said that a rescaled bar is a correction
        self.blamed: Sequence[Piece] = ()  # after an error, the pieces that cannot be stored

    @property
    def _known(self) -> list[Action]:
        return self._stored.actions(self._key)

    def _held(self, actions: Iterable[Action]) -> list[Action]:
        """Those of these actions that prices on this basis are adjusted for."""
        return [action for action in actions if action.kind in HELD_BY[self._basis]]

    def _day_of(self, piece: Piece) -> int:
        return max(piece.tail.day, self._stated_day or piece.tail.day)

    def _is_older(self, piece: Piece, scale: Scale) -> bool:
        assert self._series
        day, series = self._day_of(piece), self._series
        if self._by == APPEND and not scale.changes_prices:
            return False
        if day != series.adjusted_to:
            return day < series.adjusted_to
        if self._stated_day is None and piece.tail.stamp != series.last:
            return piece.tail.stamp < series.last and piece.tail.day == series.last_day
        # Of two downloads that end alike, the older lacks dividends, which only lower prices.
        return scale.changes_prices and scale.shares == 1 and scale.adj > 1

    def _was_written_before(self, day: int) -> bool:
        """Whether the last stored bar was written before this trading day began."""
        return self._stored.written_at(self._key) < self._market.day_start(day)

    def _ratio_given(self, *days: int) -> float | None:
        for symbol, day, kind, ratio in self._answers or ():
            if (symbol, kind) == (self._symbol, OF_PRICES) and day in map(date_of, days):
                return ratio
        return None

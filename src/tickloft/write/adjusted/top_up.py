"""Bringing one stored series and its new inputs to one scale, by proof or by the user's answer."""

from __future__ import annotations

from typing import NamedTuple

from tickloft.market.actions import DIVIDEND_SLIP_DAYS
from tickloft.market.calendars import date_of
from tickloft.market.spans import LATEST
from tickloft.write.adjusted import proofs
from tickloft.write.adjusted.proofs import SAME, Bar, Scale
from tickloft.write.adjusted.samples import Piece
from tickloft.write.adjusted.seam import (
    FORMULAS_DIFFER,
    HELD_BY,
    ONE_DOWNLOAD,
    SEPARATE,
    UnprovenError,
)
from tickloft.write.adjusted.shared_bars import BySharedBars
from tickloft.write.adjusted.stored import (
    APPEND,
    LAST,
    SYNC,
    UNDATED,
)

_HALF_A_CENT = 0.005


class Rescaling(NamedTuple):
    stored: Scale  # what the stored bars must be multiplied by
    until: int  # the last stamp of those bars
    inputs: dict[int, Scale]  # and each input, by SOURCE
    older: list[int]  # the inputs that must not overwrite a stored bar
    day: int  # up to which the result is adjusted
    # APPEND if an answer made the inputs parts of one download, or UNDATED if they proved to hold
    # an action after their last bar. It overrules what the series would otherwise remember.
    learnt: str | None


class TopUp(BySharedBars):
    """The newest download sets the scale."""

    def rescaling(self) -> Rescaling:
        series, pieces = self._series, self._pieces
        scales, day = self._scales(), self._day_of(pieces[-1])
        if series is None:
            newest = scales[pieces[-1].source]
            inputs = {source: newest.over(scale) for source, scale in scales.items()}
            return Rescaling(SAME, LATEST, inputs, [], day, APPEND if self._appended else None)
        self._check_revised_dividend(pieces[0])
        for piece in pieces:
            self._check_hole(piece, scales[piece.source])
        older = [one.source for one in pieces if self._is_older(one, scales[one.source])]
        newest = SAME if pieces[-1].source in older else scales[pieces[-1].source]
        inputs = {source: newest.over(scale) for source, scale in scales.items()}
        if late := self._late_action():
            newest, until = newest.then(late), pieces[0].head.stamp - 1
            return Rescaling(newest, until, inputs, older, day, None)
        is_alike = self._appended or (pieces[0].shared and not newest.changes_prices)
        if is_alike and self._by != SYNC and (lagging := self._lagging(pieces[0])):
            return Rescaling(*lagging, inputs, older, day, None)
        rebased = any(scale.changes_prices for scale in scales.values())
        appended = self._appended or (self._remembered == APPEND and not (rebased or self._by))
        learnt = APPEND if appended else None
        if newest.changes_prices and day <= series.adjusted_to and self._stated_day is None:
            learnt = UNDATED
        if self._by == SYNC and newest.shares != 1 and not self._lists_new_split():
            learnt = UNDATED  # the vendor has applied a split before listing it
        return Rescaling(newest, LATEST, inputs, older, day, learnt)

    def _lists_new_split(self) -> bool:
        listed = (one for piece in self._pieces for one in piece.actions if one.kind == "split")
        return any(one.day > self._pieces[0].head.day for one in listed)

    def _scales(self) -> dict[int, Scale]:
        """By SOURCE, what turns the stored values into each piece's."""
        series, scales = self._series, dict[int, Scale]()
        end = series.last if series else self._pieces[0].tail.stamp
        later = [piece for piece in self._pieces if piece.tail.stamp >= end]
        earlier = self._pieces[: len(self._pieces) - len(later)]
        # Each piece is tied to the stored bars directly, or through the piece next to it.
        for run, forward in ((later, True), (earlier[::-1], False)):
            for at, piece in enumerate(run):
                self.blamed = run[at:]
                tied = run[at - 1] if at else None
                if tied and piece.neighbour and self._is_nearer(piece.neighbour, tied, forward):
                    tied = None
                if piece.shared:
                    scales[piece.source] = self._by_shared_bars(piece)
                elif tied or piece.neighbour:
                    known = scales[tied.source] if tied else SAME
                    scales[piece.source] = known.then(self._across(tied, piece, forward))
                else:
                    scales[piece.source] = SAME
        return scales

    @staticmethod
    def _is_nearer(stored: Bar, piece: Piece, forward: bool) -> bool:
        return stored.stamp >= piece.tail.stamp if forward else stored.stamp <= piece.head.stamp

    def _check_revised_dividend(self, piece: Piece) -> None:
        """Refuse to change a dividend that stored bars hold, unless the piece has one of them."""
        series, (_, day, *_), close = self._series, piece.head, piece.head.close
        assert series
        holds = self._basis == "all" or (piece.head.adj_ratio and self._stored.shape.dated)
        if not (holds and piece.shared and piece.lists_actions) or self._by in (APPEND, SYNC):
            return
        if day <= series.first_day or piece.tail.stamp < series.last:
            return
        stored = self._stored.own_dividends.get((self._key, day))
        listed = sum(one.amount for one in piece.actions if one[:2] == (day, "dividend"))
        if not stored or not (listed or self._vendor):  # an unknown source may list only splits
            return
        since = proofs.split_of([one for one in piece.actions if one.day > day])
        miss = min(abs(listed - stored), abs(listed - stored / since) - _HALF_A_CENT * (since != 1))
        if miss > FORMULAS_DIFFER * close:
            self.blamed = [piece]
            raise UnprovenError(
                f"it has a dividend of {listed:g} on {date_of(day)}, but the stored bars before "
                f"that day are adjusted for one of {stored:g}; let the download start before then"
            )

    def _late_action(self) -> Scale | None:
        """The factor of an action on the first shared bar that the stored bars failed to list.

        Only bars before an ex-date show whether it was applied, so the shared ones prove nothing.
        """
        series, piece = self._series, self._pieces[0]
        if not (series and series.lists_actions and piece.shared) or self._by in (APPEND, SYNC):
            return None
        day = piece.head.day
        known = {one.kind for one in self._known if abs(one.day - day) <= DIVIDEND_SLIP_DAYS}
        late = self._held(one for one in piece.actions if one.day == day and one.kind not in known)
        if not late or piece.tail.stamp <= series.last or len(self._pieces) > 1:
            return None
        if not (before := self._stored.sampler.bar_before(self._key, day)):
            return None
        self.blamed = [piece]
        if self._by is None and self._remembered != LAST and day != series.last_day:
            raise UnprovenError(
                f"it lists a {late[0].kind} on {date_of(day)} that the stored bars did not, and "
                "nothing shows whether those before it hold it; let the download start before then",
                choices=[ONE_DOWNLOAD, SEPARATE],
            )
        since = proofs.split_of([one for one in piece.actions if one.day > day])
        return self._scale_of(late, before.close / since)

    def _check_hole(self, piece: Piece, scale: Scale) -> None:
        """Ask if a piece fills a hole with an action that the bars before the hole may lack."""
        series, sampler = self._series, self._stored.sampler
        assert series
        if self._by in (APPEND, SYNC) or self._stated_day == series.adjusted_to:
            return
        if not piece.actions or piece.tail.stamp >= series.last:
            return
        kinds = HELD_BY["all" if piece.head.adj_ratio else self._basis]
        known = {one[:2] for one in self._known}
        for day, kind, *_ in piece.actions:
            if kind not in kinds or (day, kind) in known or day <= series.first_day:
                continue
            if piece.shared and piece.shared[0].old.day < day and not scale.changes_prices:
                continue
            if (before := sampler.bar_before(self._key, day + 1)) and before.day < day:
                self.blamed = [piece]
                raise UnprovenError(
                    f"it fills a hole with a {kind} on {date_of(day)}, and nothing shows whether "
                    "the stored bars before the hole hold it; import one download that covers all "
                    "the stored days",
                    choices=[ONE_DOWNLOAD],
                )

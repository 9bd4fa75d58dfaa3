"""Bringing one stored series and its new inputs to one scale, by proof or by the user's answer."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tickloft.errors import Answer, ConflictError
from tickloft.market.actions import DIVIDEND_SLIP_DAYS
from tickloft.market.calendars import date_of, get_calendar
from tickloft.market.intervals import HOUR_NS
from tickloft.market.spans import LATEST
from tickloft.write.adjusted import proofs
from tickloft.write.adjusted.proofs import SAME, Action, Bar, Proof, Scale, SharedBar
from tickloft.write.adjusted.samples import Piece
from tickloft.write.adjusted.stored import (
    APPEND,
    ASSUMED_CALENDAR,
    DAY_STATED,
    LAST,
    SYNC,
    UNDATED,
    StoredSeries,
)
from tickloft.write.identity.checks import Labels
from tickloft.write.settlements import OF_PRICES, Settlement, settling

ONE_DOWNLOAD = Answer("They are on one scale, as parts of one download are", {"append": True})
SEPARATE = Answer(
    "They are separate downloads, each adjusted up to its last bar", {"adjusted_to": "last"}
)
_CORRECTED = Answer("That bar was corrected, and the scale is the same", {"append": True})
_HELD_SINCE = Answer("Those that were written on that day or since hold it", {"append": True})
_HELD_BY = {"raw": (), "splits": ("split",), "all": ("split", "dividend", "factor")}
# Vendors adjust for an ex-date once it trades, which in New York's pre-market is from 04:00.
_NIGHT = 4 * HOUR_NS
_HALF_A_CENT = 0.005
_FORMULAS_DIFFER = 5e-4  # by less, it does not matter which formula a vendor has for dividends


class UnprovenError(ConflictError):
    """An input cannot be brought to the scale of its series."""


class Rescaling(NamedTuple):
    stored: Scale  # what the stored bars must be multiplied by
    until: int  # the last stamp of those bars
    inputs: dict[int, Scale]  # and each input, by SOURCE
    older: list[int]  # the inputs that must not overwrite a stored bar
    day: int  # up to which the result is adjusted
    # APPEND if an answer made the inputs parts of one download, or UNDATED if they proved to hold
    # an action after their last bar. It overrules what the series would otherwise remember.
    learnt: str | None


class _Side(NamedTuple):
    """One of two downloads that meet without proof in a shared bar."""

    piece: Piece | None  # None for the stored series
    bar: Bar  # where it meets the other
    day: int  # up to which it is adjusted, at least
    is_dated: bool  # whether it is known to hold nothing later


class TopUp:
    """The pieces are in order of time, and none overlap. The newest download sets the scale."""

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

    def _was_written_before(self, day: int) -> bool:
        """Whether the last stored bar was written before this trading day began."""
        return self._stored.written_at(self._key) < self._market.day_start(day)

    def _opening(self, day: int) -> int:
        opens = self._market.opens[self._market.sessions(day, day)]
        return int(opens[0]) if len(opens) else self._market.day_start(day)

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

    # Shared bars

    def _by_shared_bars(self, piece: Piece) -> Scale:
        assert self._series
        moved = proofs.adj_ratio_moved(piece.shared)
        if self._basis == "raw":
            shares = proofs.volume_moves(piece.shared, "adj_volume") if moved != 1 else []
            return Scale(adj=moved or 1.0, shares=shares[0] if shares else 1.0)
        known = sorted({one[:2]: one for one in (*self._known, *piece.actions)}.values())
        listed = piece.actions if piece.lists_actions or self._basis == "all" else known
        shared = piece.shared
        later = self._held(one for one in known if one.day > shared[0].old.day)
        if piece.lists_actions and piece.tail.stamp > self._series.last and not later:
            # No action follows the shared bars, so a lone price that moved was probably corrected.
            # It then proves nothing, just as on a last bar.
            shared = [bar._replace(is_last=True) for bar in shared]
        proof = proofs.shared_proof(shared, listed, self._basis)
        if self._by != SYNC and (lone := self._lone_move(shared, proof, known)):
            if self._by == APPEND:
                self.is_corrected = True
                return (
                    self._by_shared_bars(replace(piece, shared=shared[1:])) if shared[1:] else SAME
                )
            if not (proof := self._answered(piece)):
                raise self._corrected_or_rescaled(lone.bar, self._rescaled_choices(lone))
        if (proof := proof or self._answered(piece)) is None:
            return self._unproven(piece)
        scale = SAME if proof.price == 1 else self._explained(piece, proof, known)
        return scale._replace(adj=scale.price * (moved or 1.0))

    def _lone_move(
        self, shared: list[SharedBar], proof: Proof | None, known: list[Action]
    ) -> Proof | None:
        """How the first shared bar moved, if the bars beside it suggest that it alone did."""
        first = proofs.shared_proof(shared[:1], (), self._basis)
        if not first or abs(first.price - 1) <= first.slack:
            return None
        day = first.bar.old.day
        if rest := proofs.shared_proof(shared[1:], (), self._basis):
            agree = abs(first.price / rest.price - 1) <= 2 * (first.slack + rest.slack)
            is_between = any(day < one.day <= rest.bar.old.day for one in known)
            if agree or (is_between and proof and proof.bar is first.bar):
                return None
        elif any(one.day > day for one in known) or not proofs.is_large(first.price):
            return None
        before = self._stored.sampler.bar_before(self._key, day)
        return first if before and (rest or proofs.was_spike(first.bar, before)) else None

    def _corrected_or_rescaled(self, bar: SharedBar, choices: list[Answer]) -> UnprovenError:
        return UnprovenError(
            f"its close of {date_of(bar.old.day)} is {bar.new.close:g} where {bar.old.close:g} is "
            "stored, and nothing shows whether that bar was corrected or all were "
            "rescaled; let the download overlap by one more bar, or correct the bar with `fix`",
            choices=[_CORRECTED, *choices],
        )

    def _rescaled_choices(self, proof: Proof | None) -> list[Answer]:
        if proof is None or self._answers is None:
            return []
        text = f"A split or dividend has multiplied all those prices by {proof.price:.6g}"
        answer = Settlement(self._symbol, date_of(proof.bar.old.day), OF_PRICES, proof.price)
        return [settling(text, *self._answers, answer)]

    def _answered(self, piece: Piece) -> Proof | None:
        """The ratio that the user gave for one of a piece's shared bars."""
        ratio = self._ratio_given(*(one.old.day for one in piece.shared))
        move = proofs.first_move(piece.shared)
        return move._replace(price=ratio) if move and ratio else None

    def _ratio_given(self, *days: int) -> float | None:
        for symbol, day, kind, ratio in self._answers or ():
            if (symbol, kind) == (self._symbol, OF_PRICES) and day in map(date_of, days):
                return ratio
        return None

    @property
    def _known(self) -> list[Action]:
        return self._stored.actions(self._key)

    def _held(self, actions: Iterable[Action]) -> list[Action]:
        """Those of these actions that prices on this basis are adjusted for."""
        return [action for action in actions if action.kind in _HELD_BY[self._basis]]

    def _explained(self, piece: Piece, proof: Proof, known: list[Action]) -> Scale:
        assert self._series
        volumes = proofs.volume_moves(piece.shared)
        known = [action for action in known if action.day > proof.bar.old.day]
        moved = proofs.Movement(proof.price, proof.slack, volumes, known, self._basis)
        ways = [moved]
        if self._day_of(piece) <= self._series.adjusted_to or piece is not self._pieces[-1]:
            ways.insert(self._day_of(piece) >= self._series.adjusted_to, moved.reversed())
        for explain in (proofs.Movement.by_volumes, proofs.Movement.by_prices):
            for way in ways:
                if found := explain(way):
                    return found if way is moved else SAME.over(found)
        if abs(proof.price - 1) <= proof.slack:
            return SAME
        if self._answered(piece):
            split = 1 / proof.price if self._basis == "splits" else 1.0
            return moved.scale(split, split)
        raise UnprovenError(
            f"its prices are {proof.price:.6g} times the stored ones, which no split or dividend "
            "explains, so it looks like another instrument; give it another `symbol=`, or first "
            "store the action with `write_actions`",
            choices=self._rescaled_choices(proof),
        )

    def _unproven(self, piece: Piece) -> Scale:
        """The scale of a piece whose shared bars changed, each in its own way."""
        assert self._series
        (old, new, _), series = piece.shared[-1], self._series
        adds_bars = piece.head.day < series.first_day or piece.tail.stamp > series.last
        if self._by == APPEND or (not adds_bars and self._is_older(piece, SAME)):
            return SAME
        was_under_way = self._was_written_before(old.day + 1)
        if not adds_bars and (was_under_way or self._by or old.day == series.first_day):
            return SAME  # a bar that has since been finished or corrected
        is_dated = self._by or self._remembered == LAST
        forward = piece.tail.stamp >= series.last
        if forward and piece.lists_actions and (is_dated or was_under_way):
            return self._by_actions(self._side(None, old), self._side(piece, new))
        rescaled = self._rescaled_choices(proofs.first_move(piece.shared))
        separate = [SEPARATE] * (forward and piece.lists_actions)
        raise self._corrected_or_rescaled(piece.shared[-1], [*rescaled, *separate])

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
        if miss > _FORMULAS_DIFFER * close:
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
        kinds = _HELD_BY["all" if piece.head.adj_ratio else self._basis]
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

    # Listed actions

    def _side(self, piece: Piece | None, bar: Bar) -> _Side:
        # A remembered answer covers top-ups only, since a backfill is usually downloaded later.
        says_last = self._by == LAST or (piece or self._pieces[-1]).tail.day == self._stated_day
        if piece is None:
            assert self._series
            is_dated = says_last or self._remembered in (DAY_STATED, SYNC, LAST)
            return _Side(None, bar, self._series.adjusted_to, is_dated)
        is_top_up = not self._series or piece.tail.stamp >= self._series.last
        is_dated = self._by in (DAY_STATED, SYNC, LAST) or (is_top_up and self._remembered == LAST)
        return _Side(piece, bar, self._day_of(piece), is_dated)

    def _across(self, tied: Piece | None, piece: Piece, forward: bool) -> Scale:
        """What turns the values of `tied`, or the stored ones, into those of the piece beside."""
        bar = (tied.tail if forward else tied.head) if tied else piece.neighbour
        assert bar
        known, new = self._side(tied, bar), self._side(piece, piece.head if forward else piece.tail)
        if forward:
            return self._by_actions(known, new)
        return SAME.over(self._by_actions(new, known))

    def _by_actions(self, left: _Side, right: _Side) -> Scale:
        """What turns the values of the side with the earlier bars into those of the other."""
        ratios = left.bar.adj_ratio, right.bar.adj_ratio
        # Vendors copy an intraday close into `adj_close`, so there a ratio of 1 says nothing.
        has_ratio = all(ratios) and (self._stored.shape.dated or ratios[0] != 1)
        if left.day == right.day and left.is_dated and right.is_dated:
            return SAME
        try:
            scale = SAME
            if self._basis != "raw":
                older, newer = (left, right) if left.day <= right.day else (right, left)
                scale = self._between_days(older, newer)
                scale = scale if older is left else SAME.over(scale)
                self._check_later_actions(left, right, scale)
            if not has_ratio:
                return scale
            between = self._listed(left.bar.day, right.bar.day, right, needs_closes=False)
        except UnprovenError:
            if self._by != APPEND and not self._is_still_one_download(left, right):
                raise
            self._appended = True
            return SAME
        if self._by == APPEND:
            return SAME
        close, adj_close = left.bar.close * scale.price, (left.bar.adj_close or 0) * scale.price
        rescaled = left.bar._replace(close=close, adj_close=adj_close)
        bar = rescaled if scale.changes_prices else left.bar
        moved = proofs.adj_ratio_across(bar, right.bar, between, self._basis)
        if self._basis == "raw" and moved != 1 and right.piece:
            scale = scale._replace(shares=proofs.split_of(right.piece.actions))
        return scale._replace(adj=scale.price * moved)

    def _check_later_actions(self, left: _Side, right: _Side, scale: Scale) -> None:
        """Ask if a side may be cut from a later download, which holds actions that it cannot list.

        That is ruled out if its day is known, or if it was written in the night after it.
        """
        day = max(left.day, right.day)
        today = self._market.day_of(now := time.time_ns())
        # Today counts from its morning, or at once if the prices jump as if it had a split. It
        # never does in a market that has no night in which a run could be made.
        start = self._market.day_start(today)
        jumps = proofs.is_large(right.bar.close / (left.bar.close * scale.price))
        counts = start < self._opening(today) and (start + _NIGHT <= now or jumps)
        since = self._first_unlisted_session(day, today, (today + counts, today))
        if self._by == SYNC or not since:
            return
        for side in (side for side in (left, right) if not side.is_dated):
            if side.piece or not self._was_written_before(day + 1):
                raise UnprovenError(
                    f"it shares no bar with the bars that it meets at {date_of(left.bar.day)}, so "
                    f"nothing shows whether just one side holds an action after {date_of(day)}; "
                    "if it may, let the download overlap them by one finished bar",
                    choices=[ONE_DOWNLOAD, SEPARATE],
                )

    def _is_still_one_download(self, left: _Side, right: _Side) -> bool:
        """Whether the user's earlier answer, that all are parts of one download, can still hold.

        It lapses on a session's morning, since a download may then hold an action of that day.
        """
        if self._remembered != APPEND or self._by:
            return False
        splits = right.piece and proofs.split_of(right.piece.actions) != 1
        if splits and proofs.is_large(right.bar.close / left.bar.close):
            return False
        market, day = self._market, right.piece.tail.day if right.piece else right.bar.day
        latest = market.days[market.sessions(0, market.day_of(time.time_ns() - _NIGHT)).stop - 1]
        since = max(self._opening(day), market.day_start(latest) + _NIGHT)
        return self._stored.written_at(self._key) >= since

    def _lagging(self, piece: Piece) -> tuple[Scale, int] | None:
        """The scale and last stamp of the stored bars that lack an action, if the newest hold it.

        A download on the morning of an ex-date may hold its action without a bar that lists it.
        """
        bar = piece.shared[0].old if piece.shared else piece.neighbour
        series, actions = self._series, self._held(piece.actions)
        if not (series and bar and actions):
            return None
        day = actions[0].day
        if day <= series.last_day or self._was_written_before(day):
            return None
        until = self._stored.last_written_before(self._key, self._market.day_start(day))
        if until is None or until >= bar.stamp:
            return None
        sized = (one._replace(close_before=one.close_before or bar.close) for one in actions)
        return self._scale_of([one for one in sized if one.day == day], bar.close), until

    def _between_days(self, older: _Side, newer: _Side) -> Scale:
        """The scale of the actions that the newer side holds, if the older cannot hold them."""
        listed = self._listed(older.day, newer.day, newer, needs_closes=self._basis == "all")
        actions = self._held(listed)
        if not actions:
            return SAME
        first = actions[0]
        was_written = older.piece is None and self._was_written_before(first.day)
        if self._by == APPEND or not (older.is_dated or was_written):
            is_mixed = not older.piece and newer.piece and self._lagging(newer.piece)
            raise UnprovenError(
                f"it shares no bar with the bars that it meets at {date_of(older.bar.day)}, so "
                f"nothing shows whether the earlier ones hold the {first.kind} of "
                f"{date_of(first.day)}",
                choices=[_HELD_SINCE if is_mixed else ONE_DOWNLOAD, SEPARATE],
            )
        for day, kind, _, close_before, _ in actions if self._by != SYNC else ():
            unpriced = kind == "dividend" and close_before is None
            if unpriced and self._first_unlisted_session(older.bar.day, day, (day, day)):
                raise UnprovenError(
                    f"no bar has the close before the dividend of {date_of(day)}, which gives its "
                    "size; write that day first, or let the download overlap by one finished bar",
                    choices=[ONE_DOWNLOAD],
                )
        return self._scale_of(actions, older.bar.close)

    def _scale_of(self, actions: list[Action], last_close: float) -> Scale:
        """What these actions did to the bars before them, of which `last_close` is the last."""
        factor_of = partial(proofs.price_factor, basis=self._basis, last_close=last_close)
        price, other = factor_of(actions), factor_of(actions, by_ex_close=True)
        if self._vendor != "yahoo" and abs(other / price - 1) > _FORMULAS_DIFFER:
            # The user may have said what a dividend did, by storing a factor for its day.
            said = {one.day: one for one in self._known if one.kind == "factor"}
            told = [said.get(one.day, one) if one.kind == "dividend" else one for one in actions]
            stated = factor_of(told)
            if told == actions or min(abs(stated - price), abs(stated - other)) > _FORMULAS_DIFFER:
                raise UnprovenError(
                    f"its actions from {date_of(actions[0].day)} on multiply earlier prices by "
                    f"{price:.6g} or {other:.6g}, by its vendor's formula for dividends; let the "
                    "download overlap by one finished bar, or first store the dividend's `factor`"
                )
            price = stated
        split = proofs.split_of(actions)
        return Scale(price, price, split, split)

    def _listed(self, since: int, until: int, lister: _Side, *, needs_closes: bool) -> list[Action]:
        """All actions after one day and up to another, as one side lists them."""
        piece, series = lister.piece, self._series
        stored = [action for action in self._known if since < action.day <= until]
        if piece:
            actions = [action for action in piece.actions if since < action.day <= until]
            span = (piece.head.day, piece.tail.day) if piece.lists_actions else None
        else:
            assert series
            actions = [self._with_closes(one, lister) for one in stored] if needs_closes else stored
            span = (min(lister.bar.day, until), series.last_day) if series.lists_actions else None
        missed = self._first_unlisted_session(since, until, span)
        if missed is None or self._ratio_given(missed) == 1:
            return actions
        # A sync also fetches the actions of days without bars, and a user may write the splits.
        has_splits = self._basis == "splits" and any(one.kind == "split" for one in stored)
        if self._by == SYNC or (has_splits and not needs_closes):
            return sorted({one[:2]: one for one in (*stored, *actions)}.values())
        holidays = ", or give the `calendar=` if that was a holiday" * (not self._calendar)
        remedy = f"write the days between first{holidays}, or " if span else ""
        what = "a split" if self._basis == "splits" and not lister.bar.adj_ratio else "an action"
        raise UnprovenError(
            f"nothing shows whether {what} set its scale apart from the other bars', as it shares "
            f"none of them and no input lists the actions of {date_of(missed)}; {remedy}let the "
            "download overlap them by one finished bar",
            choices=self._choices_across(missed, actions if piece else []),
        )

    def _choices_across(self, missed: int, listed: list[Action]) -> list[Answer]:
        """The answers about days that no input lists. `append` would pass over a listed action."""
        if self._answers is None or not (held := self._held(listed)):
            return [ONE_DOWNLOAD]
        quiet = Settlement(self._symbol, date_of(missed), OF_PRICES, 1)
        text = "They are separate downloads, and no action fell on the days that they lack"
        separate = Answer(
            text, {**settling(text, *self._answers, quiet).options, **SEPARATE.options}
        )
        is_too_early = self._series and self._was_written_before(held[0].day)
        return [separate] if is_too_early else [ONE_DOWNLOAD, separate]

    def _with_closes(self, action: Action, lister: _Side) -> Action:
        bars = (self._stored.sampler.bar_before(self._key, action.day + n) for n in (0, 1))
        before, on = (bar.close if bar and bar.day >= lister.bar.day else None for bar in bars)
        return action._replace(close_before=before, close=on)

    def _first_unlisted_session(
        self, since: int, until: int, span: tuple[int, int] | None
    ) -> int | None:
        if span is None:
            return until if until > since else None
        days = np.r_[since + 1 : min(span[0], until + 1), span[1] + 1 : until + 1]
        is_open = self._market.has_session(days)
        if self._calendar is None and not is_open.all():
            is_open |= self._stored.has_traded_on_days_like(self._key, days)
        return int(days[is_open][0]) if is_open.any() else None

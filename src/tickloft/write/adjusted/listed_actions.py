"""The scale between two downloads that share no bar, from the actions that they list."""

from __future__ import annotations

import time
from functools import partial
from typing import NamedTuple

import numpy as np

from tickloft.errors import Answer
from tickloft.market.calendars import date_of
from tickloft.market.intervals import HOUR_NS
from tickloft.write.adjusted import proofs
from tickloft.write.adjusted.proofs import SAME, Action, Bar, Scale
from tickloft.write.adjusted.samples import Piece
from tickloft.write.adjusted.seam import (
    FORMULAS_DIFFER,
    ONE_DOWNLOAD,
    SEPARATE,
    Seam,
    UnprovenError,
)
from tickloft.write.adjusted.stored import (
    APPEND,
    DAY_STATED,
    LAST,
    SYNC,
)
from tickloft.write.settlements import OF_PRICES, Settlement, settling

_HELD_SINCE = Answer("Those that were written on that day or since hold it", {"append": True})
# Vendors adjust for an ex-date once it trades, which in New York's pre-market is from 04:00.
_NIGHT = 4 * HOUR_NS


class _Side(NamedTuple):
    """One of two downloads that meet without proof in a shared bar."""

    piece: Piece | None  # None for the stored series
    bar: Bar  # where it meets the other
    day: int  # up to which it is adjusted, at least
    is_dated: bool  # whether it is known to hold nothing later


class ByListedActions(Seam):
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
        has_no_actions = self._calendar == "FX"
        if has_no_actions or (left.day == right.day and left.is_dated and right.is_dated):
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

    def _opening(self, day: int) -> int:
        opens = self._market.opens[self._market.sessions(day, day)]
        return int(opens[0]) if len(opens) else self._market.day_start(day)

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
        if self._vendor != "yahoo" and abs(other / price - 1) > FORMULAS_DIFFER:
            # The user may have said what a dividend did, by storing a factor for its day.
            said = {one.day: one for one in self._known if one.kind == "factor"}
            told = [said.get(one.day, one) if one.kind == "dividend" else one for one in actions]
            stated = factor_of(told)
            if told == actions or min(abs(stated - price), abs(stated - other)) > FORMULAS_DIFFER:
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

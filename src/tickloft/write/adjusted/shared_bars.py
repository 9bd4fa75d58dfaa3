"""The scale between a stored series and an input, from the bars that both have."""

from __future__ import annotations

from dataclasses import replace

from tickloft.errors import Answer
from tickloft.market.calendars import date_of
from tickloft.write.adjusted import proofs
from tickloft.write.adjusted.listed_actions import ByListedActions
from tickloft.write.adjusted.proofs import SAME, Action, Proof, Scale, SharedBar
from tickloft.write.adjusted.samples import Piece
from tickloft.write.adjusted.seam import (
    SEPARATE,
    UnprovenError,
)
from tickloft.write.adjusted.stored import (
    APPEND,
    LAST,
    SYNC,
)
from tickloft.write.settlements import OF_PRICES, Settlement, settling

_CORRECTED = Answer("That bar was corrected, and the scale is the same", {"append": True})


class BySharedBars(ByListedActions):
    """Falls back on the listed actions where those bars prove nothing."""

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

"""The steps that every unit goes through, whatever its source: check, stage, apply.

Checking and staging only read a state, so a worker on another machine can do them. Applying
makes the next pending state, and the writer commits that.
"""

from __future__ import annotations

from dataclasses import replace

from tickloft.kernels.threads import Mapper
from tickloft.market.schema import INSTRUMENT, TICKS
from tickloft.store.state import State
from tickloft.store.transaction import Transaction
from tickloft.write.adjusted.actions import action_conflicts
from tickloft.write.adjusted.revisions import Revision
from tickloft.write.adjusted.stored import remember_adjustment
from tickloft.write.identity.checks import (
    basis_conflicts,
    market_conflicts,
    remember_instruments,
    remember_series,
)
from tickloft.write.identity.keys import listing_conflicts
from tickloft.write.rows.bar_staging import stage_bars
from tickloft.write.rows.keyed import KeyedWrite
from tickloft.write.rows.overlap import TOTAL
from tickloft.write.rows.rebuilding import (
    fill_deleted_minutes,
    follow_changed_minutes,
    follow_new_labels,
    forget_imports,
)
from tickloft.write.rows.running_totals import join_stored_totals
from tickloft.write.rows.ticks import TickWrite
from tickloft.write.staging import MINUTES, Staged
from tickloft.write.unit import Unit


def check(state: State, unit: Unit) -> dict[int, Exception]:
    """The inputs that contradict what is known of their instruments and series, by SOURCE."""
    options, names = unit.write.options, unit.write.names
    # A dividend is converted to its instrument's currency, which may come with this very unit.
    paid_in = (
        unit.actions is not None and "currency" in unit.actions and unit.actions["currency"].count()
    )
    claims = unit.claims.drop("calendar", strict=False)  # a new one may rewrite files
    described = remember_instruments(state, claims) if paid_in else state
    failures = action_conflicts(described, unit)
    if unit.actions is not None and len(unit.actions):
        failures = Revision(state, unit, unit.actions).questions() | failures
    if options.fix or unit.spans.is_empty():
        return failures
    if not unit.shape.interval:
        failures |= basis_conflicts(state, unit.shape, unit.spans, None, names, unit.labels.basis)
    if not options.replace:
        failures |= market_conflicts(state, unit.claims, names, unit.labels, synced=options.synced)
    return failures | listing_conflicts(state, unit.shape, unit.spans, names)


def stage(state: State, unit: Unit, mapper: Mapper = map) -> Staged:
    """Compare the unit's rows with the stored ones, and write the files that it needs."""
    if unit.rows is None or unit.spans.is_empty():
        return Staged()
    if unit.shape.interval:
        return stage_bars(state, unit, mapper)
    if unit.shape.key:
        # A new calendar moves stored rows, which these rows must then meet.
        base = remember_instruments(state, unit.claims)
        return replace(KeyedWrite(base, unit, unit.rows).stage(mapper), base=base)
    return TickWrite(state, unit, unit.rows).stage(mapper)


def apply(pending: Transaction, unit: Unit, staged: Staged, mapper: Mapper = map) -> list[str]:
    """Make the staged files, and all that follows from them, pending. Gives notes for the user."""
    before, options, notes = pending.state, unit.write.options, list(staged.notes)
    state = staged.base or before
    for edit in staged.edits.values():
        state = edit.apply(state, mapper)
    state = remember_instruments(state, unit.claims)
    keys = unit.spans[INSTRUMENT]
    pending.state = remember_series(state, unit.shape, keys, staged, unit.labels, unit.replacing)
    if unit.shape.interval and not options.fix:
        pending.state = remember_adjustment(
            before, pending.state, unit, staged.learnt, gained_rows=bool(staged.stored)
        )
    if options.replace and staged.drops_rows:
        forget_imports(pending)
    if unit.shape == TICKS and unit.makes_bars:
        notes += follow_new_labels(pending, before, unit)
        fill_deleted_minutes(pending, before, unit)
    if staged.stored and TOTAL in staged.extras.get(unit.shape.table, ()) and not options.fix:
        # It may undo the staged edit, so the writer must count both.
        staged.edits[TOTAL] = join_stored_totals(pending, unit)
    if unit.shape == MINUTES and staged.stored:
        follow_changed_minutes(pending, before, unit.spans)
    actions = unit.actions if staged.actions is None else staged.actions
    if actions is not None or unit.lists_actions:
        notes += Revision(before, unit, actions).apply(pending)
    return notes

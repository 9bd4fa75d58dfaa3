"""Applying the changes of ticker that an import's files listed."""

from __future__ import annotations

from datetime import timedelta

from tickloft.curate.identity import hand_over, rename, with_rows_around
from tickloft.errors import ConflictError, UsageError
from tickloft.sources.feed import TickerChange
from tickloft.write.writer import Writer


def apply_ticker_changes(writer: Writer) -> None:
    """Rename in the order of time, once all of the import's prices are stored."""
    for change in sorted(writer.ticker_changes, key=lambda each: each.on):
        try:
            with writer.together():
                writer.note(*_apply(writer, change))
        except (ConflictError, UsageError) as error:
            writer.fail(change.input, error.reworded(f"{change.input}: {error.message}"))


def _apply(writer: Writer, change: TickerChange) -> list[str]:
    pending, (name, vendor, old, new, on) = writer.pending, change
    eve, instruments = on - timedelta(1), pending.state.instruments
    key, other = instruments.holder(old, eve), instruments.holder(new, on)
    if key and key == other:
        return []
    before, after = with_rows_around(pending.state, {each: eve for each in (key, other) if each})
    if key not in before:
        return [f"{name}: {old} has no prices before {on}, so it was not renamed to {new}"]
    # The vendor files prices under the ticker of their day, whichever company had it. So the old
    # ticker's later rows, and the new one's earlier rows, are another company's.
    from_vendor = set(pending.state.frame("series").filter(vendor=vendor)["instrument"])
    others = ((after & {key}) | (before & {other})) & (from_vendor - instruments.retired.keys())
    hand_over(pending, dict.fromkeys(others, eve), successors=False)
    parted = []
    if other in others:
        parted = [f"The {new} of before {on} is another company, and was set apart."]
    return [f"{old} became {new} on {on}.", *parted, *rename(pending, old, new, on)]

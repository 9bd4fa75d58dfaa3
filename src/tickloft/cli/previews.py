"""What `tickloft import --dry-run` prints."""

from __future__ import annotations

from tickloft.cli.app import show
from tickloft.cli.output import as_table
from tickloft.errors import ImportFailedError
from tickloft.report import Report
from tickloft.sources.feed import Failure
from tickloft.sources.tabular import Preview

_SYMBOLS_SHOWN = 8


def show_previews(found: list[Preview | Failure]) -> None:
    """Files that are understood alike, as those of one download are, are shown once."""
    alike: dict[str, list[Preview]] = {}
    for each in found:
        if isinstance(each, Preview):
            alike.setdefault(str(_how_read(each)), []).append(each)
    for previews in alike.values():
        show(_describe(previews) + "\n")
    if failures := {each.name: each.error for each in found if isinstance(each, Failure)}:
        raise ImportFailedError(Report(failures=failures))


def _how_read(preview: Preview) -> dict[str, str | None]:
    columns = (
        name if name == written.strip().lower() else f"{name}={written}"
        for name, written in preview.columns.items()
    )
    return {
        "layout": preview.layout,
        "separator": preview.separator and repr(preview.separator),
        "decimal mark": preview.decimal and repr(preview.decimal),
        "columns": ", ".join(columns),
        "date format": preview.date_format,
        "zone": preview.zone,
        "stored in": preview.table,
        "basis": preview.basis or "unknown",
        "calendar": preview.calendar,
    }


def _describe(previews: list[Preview]) -> str:
    first = previews[0]
    symbols = list(dict.fromkeys(symbol for each in previews for symbol in each.symbols))
    rows = f"{sum(each.rows for each in previews):,}"
    if skipped := sum(each.skipped for each in previews):
        rows += f", and {skipped:,} skipped"
    actions = sum(each.actions for each in previews)
    facts = {
        **_how_read(first),
        "symbols": ", ".join(symbols[:_SYMBOLS_SHOWN]) + _more(len(symbols) - _SYMBOLS_SHOWN),
        "rows": rows,
        "actions": f"{actions:,}" if actions else None,
    }
    return "\n".join(
        [
            first.name + _more(len(previews) - 1),
            *(f"  {name:<13}{value}" for name, value in facts.items() if value),
            *dict.fromkeys(f"  {note}" for each in previews for note in each.notes),
            as_table(first.first_rows),
        ]
    )


def _more(count: int) -> str:
    return f" and {count:,} more" if count > 0 else ""

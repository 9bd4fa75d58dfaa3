"""What a write did."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from tickloft.errors import Spelling, TickloftError, in_python, spelt

_NOTES_SHOWN = 10
_SYMBOLS_NAMED = 5


def printable(text: str) -> str:
    """Text with any bytes of a file name that are not UTF-8 spelt out, as in `\\xe9`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def respelt(error: Exception, spell: Callable[[str], str]) -> Exception:
    """The error, with its message passed through `spell`."""
    if isinstance(error, TickloftError):
        return error.reworded(spell(error.message))
    message = spell(str(error))
    return error if message == str(error) else type(error)(message)


def cause_of(name: str, error: Exception, spelling: Spelling = in_python) -> str:
    """Why an input failed, without its name."""
    return spelt(error, spelling).removeprefix(f"{name}: ")


class Progress(NamedTuple):
    """How far an import has come."""

    bytes_done: int
    bytes_total: int
    rows: int


class Question(NamedTuple):
    """Inputs that one answer would settle. `error` is that of the first."""

    error: TickloftError
    inputs: list[str]


class Contents(NamedTuple):
    """What a write took its rows of one kind to be."""

    kind: str  # "trades", "quotes" or "5m bars", say
    rows: int
    symbols: frozenset[str]
    first: date  # the UTC day of the first row
    last: date

    def joined(self, other: Contents) -> Contents:
        symbols = self.symbols if other.symbols <= self.symbols else self.symbols | other.symbols
        days = min(self.first, other.first), max(self.last, other.last)
        return Contents(self.kind, self.rows + other.rows, symbols, *days)

    def __str__(self) -> str:
        kind = re.sub(r"s\b", "", self.kind, count=1) if self.rows == 1 else self.kind
        count = len(self.symbols)
        whose = ", ".join(sorted(self.symbols)) if count <= _SYMBOLS_NAMED else f"{count:,} symbols"
        days = f"on {self.first}" if self.first == self.last else f"{self.first} to {self.last}"
        return f"{self.rows:,} {kind} of {whose}, {days}."


@dataclass
class Report:
    """What a write did.

    Rows are counted only for the inputs that were stored: read = stored + already there + skipped.
    """

    version: int | None = None  # the last version made; None if nothing changed
    inputs: int = 0  # files, frames and archive days that were stored
    rows_stored: int = 0  # new or corrected
    rows_already_there: int = 0
    rows_skipped: int = 0
    bars_built: int = 0  # from ticks
    failures: dict[str, Exception] = field(default_factory=dict)  # by the input's name
    notes: list[str] = field(default_factory=list)
    contents: dict[str, Contents] = field(default_factory=dict)  # what was understood, by kind

    @property
    def rows_read(self) -> int:
        return self.rows_stored + self.rows_already_there + self.rows_skipped

    @property
    def questions(self) -> list[Question]:
        """The failures that have choices."""
        return [
            Question(error, names)
            for names in self._failing_alike()
            if isinstance(error := self.failures[names[0]], TickloftError) and error.choices
        ]

    def _failing_alike(self) -> Iterable[list[str]]:
        alike: dict[str, list[str]] = {}
        for name, error in self.failures.items():
            if isinstance(error, TickloftError) and error.choices:
                cause = repr((error.header, error.choices))
            else:
                cause = str(error).replace(name, "\0")
            alike.setdefault(cause, []).append(name)
        return alike.values()

    def raise_failure(self) -> Report:
        """For a write of one input: raise its error if it failed, and else give the report."""
        for error in self.failures.values():
            raise error
        return self

    def summary(self) -> str:
        counts = [f"{self.rows_stored:,} stored"]
        if self.rows_already_there:
            counts.append(f"{self.rows_already_there:,} already there")
        if self.rows_skipped:
            counts.append(f"{self.rows_skipped:,} skipped")
        text = f"{self.rows_read:,} {'row' if self.rows_read == 1 else 'rows'} read: "
        text += ", ".join(counts) + "."
        if self.bars_built:
            text += f" {self.bars_built:,} {'bar' if self.bars_built == 1 else 'bars'} built."
        return text + (f" Version {self.version}." if self.version else " Nothing changed.")

    def describe_failures(self, spelling: Spelling = in_python) -> str:
        """Names every input that failed. Those that fail alike share one statement of why."""
        lines = []
        for first, *others in self._failing_alike():
            lines.append(spelt(self.failures[first], spelling))
            if others:
                lines.append(f"  The same for {', '.join(others)}")
        if self.inputs:
            rest = "other is" if self.inputs == 1 else f"other {self.inputs:,} are"
            lines.append(f"{len(self.failures):,} failed; the {rest} stored.")
        if (asked := self.questions) and len(asked[0].inputs) < self.inputs + len(self.failures):
            lines.append("An option applies to every input; `only=` confines an answer to its own.")
        return "\n".join(lines)

    def describe_stored(self) -> str:
        return "\n".join([self.summary(), *map(str, self.contents.values()), *self.notes])

    def __str__(self) -> str:
        return self.describe_stored() + (f"\n{self.describe_failures()}" if self.failures else "")

    def _repr_html_(self) -> str:
        counts = {
            "inputs": self.inputs,
            "rows read": self.rows_read,
            "stored": self.rows_stored,
            "already there": self.rows_already_there,
            "skipped": self.rows_skipped,
            "bars built": self.bars_built,
            "failures": len(self.failures),
        }
        caption = f"Version {self.version}" if self.version else "Nothing changed"
        remarks = str(self).splitlines()[1:]
        values = [f"{count:,}" for count in counts.values()]
        return html_table(caption, counts, [values], remarks)


def html_table(
    caption: str, header: Iterable[str], rows: Iterable[Iterable[str]], remarks: Iterable[str] = ()
) -> str:
    """A table for a notebook to show. All text is escaped."""
    from html import escape

    def row(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return (
        f"<table><caption>{escape(caption)}</caption>"
        f"<thead>{row('th', header)}</thead><tbody>{body}</tbody></table>"
    ) + "".join(f"<p>{escape(remark)}</p>" for remark in remarks)


@dataclass
class Change:
    """What a change to instruments did."""

    version: int | None  # None if nothing changed
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        notes = self.notes[:_NOTES_SHOWN]
        if rest := len(self.notes) - len(notes):
            notes.append(f"... and {rest:,} more")
        return "\n".join(
            [*notes, f"Version {self.version}." if self.version else "Nothing changed."]
        )

"""Errors and their remedies. A subclass exists where a caller would react differently."""

from __future__ import annotations

import copy
import json
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

if TYPE_CHECKING:
    from tickloft.report import Report
    from tickloft.sync.report import SyncReport


class Call(NamedTuple):
    """A remedy: options for the call that failed or, with `verb`, a call of that verb."""

    options: Mapping[str, Any]
    verb: str | None = None
    arguments: tuple[str, ...] = ()


Spelling = Callable[[Call], str]


def in_python(call: Call) -> str:
    def literal(value: object) -> str:
        return str(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)

    options = [f"{name}={literal(value)}" for name, value in call.options.items()]
    words = ", ".join([*map(literal, call.arguments), *options])
    return f"loft.{call.verb}({words})" if call.verb else words


def in_shell(call: Call) -> str:
    words = ["tickloft", call.verb.replace("_", "-"), *call.arguments] if call.verb else []
    for name, value in call.options.items():
        flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        if isinstance(value, Mapping):
            value = ",".join(f"{key}={each}" for key, each in value.items())
        for each in value if isinstance(value, list) else [value]:
            words += [flag] if isinstance(each, bool) else [flag, str(each)]
    return shlex.join(words)


class Answer(NamedTuple):
    """One way to answer a question: what it says of the input, and the options that say so."""

    text: str
    options: Mapping[str, Any]

    def spelt(self, spelling: Spelling) -> str:
        return f"{self.text}: `{spelling(Call(self.options))}`"

    def __str__(self) -> str:
        return self.spelt(in_python)


class TickloftError(Exception):
    """The root of every error that Tickloft raises on purpose.

    An error with `choices` is a question. It changed nothing, and the same call goes through with
    the `options` of the choice that is true.
    """

    def __init__(
        self, *args: object, choices: Iterable[Answer] = (), example: Call | None = None
    ) -> None:
        super().__init__(*args)
        self.choices = tuple(choices)
        # The form of a remedy whose values only the user knows. It is shown after ", as in".
        self.example = example
        # Of the file that was asked about. One answer serves only files that have the same.
        self.header: str | None = None
        # The choices that the file's own rows speak against, whatever other files were answered.
        self.unlikely: list[Answer] = []

    @property
    def message(self) -> str:
        """What is wrong or unknown, without the remedies."""
        return super().__str__()

    def reworded(self, message: str) -> Self:
        """The same error with another message."""
        error = copy.copy(self)
        error.args = (message,)
        return error

    def spelt(self, spelling: Spelling) -> str:
        """The message and the remedies, as they are typed in Python or in a shell."""
        example = f", as in `{spelling(self.example)}`" if self.example else ""
        choices = (choice.spelt(spelling) for choice in self.choices)
        return "\n  - ".join([self.message + example, *choices])

    def __str__(self) -> str:
        return self.spelt(in_python)


def spelt(error: BaseException, spelling: Spelling) -> str:
    return error.spelt(spelling) if isinstance(error, TickloftError) else str(error)


class UsageError(TickloftError):
    """An argument is malformed, or asks for something that cannot be given."""


class UnknownSymbolError(UsageError):
    """The store has never held this symbol."""


class InputError(TickloftError):
    """A file or frame cannot be read. The message names it, the line and the cause."""


class ConflictError(TickloftError):
    """A write contradicts what is stored."""


class StoreError(TickloftError):
    """The store is missing, damaged or too new, or lacks the version asked for."""


class ClusterError(TickloftError):
    """Workers cannot be reached, cannot see the store or an input, or keep dying."""


class DatabaseError(TickloftError):
    """A database cannot be reached, or refused a statement."""


class ImportFailedError(TickloftError):
    """Some inputs failed. The others are stored, and `report` tells which.

    `choices` are those of the first question among the failures. `report.questions` has them all.
    """

    def __init__(self, report: Report) -> None:
        questions = report.questions
        super().__init__(report, choices=questions[0].error.choices if questions else ())
        self.report = report

    def spelt(self, spelling: Spelling) -> str:
        return self.report.describe_failures(spelling)


class MissingPricesWarning(UserWarning):
    """Some symbols of a study lack prices, so it may have survivorship bias."""


class VendorError(TickloftError):
    """A vendor refused a request, or sent a reply that is not understood."""


class SyncFailedError(TickloftError):
    """Part of a sync failed. The rest is stored, and `report` tells which.

    `choices` are those of the first question. Each outcome's `questions` has them all.
    """

    def __init__(self, report: SyncReport) -> None:
        asked = (error.choices for outcome in report.outcomes for _, error in outcome.questions)
        super().__init__(report, choices=next(asked, ()))
        self.report = report

    def spelt(self, spelling: Spelling) -> str:
        return self.report.describe_failures(spelling)

"""How an option of a verb is typed in a shell."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from tickloft.declarations import REQUIRED, Option
from tickloft.errors import UsageError

# The options that have more spellings than their own name.
_FLAGS = {
    "features": ["--feature", "--features", "-f"],
    "interval": ["--interval", "-i"],
    "jobs": ["--job", "--jobs"],
    "source": ["--source", "--from"],
    "symbols": ["--symbol", "--symbols", "-s"],
    "tables": ["--table", "--tables"],
}
# What stands for the value in `--help`.
_PLACEHOLDERS = {
    "COLUMN": ["known_at", "order_by", "period", "sort", "watermark"],
    "DATE": ["adjusted_to", "at", "delisted", "end", "expiry", "listed", "on", "start"],
    "FILE": ["settings", "symbols_from"],
    "LENGTH": ["every", "interval", "look_back", "tolerance"],
    "NAME": ["calendar", "conditions", "index", "jobs", "plan", "schema", "table", "tables"],
    "PATTERN": ["date_format"],
    "SPEC": ["features", "label", "where"],
    "SYMBOL": ["benchmark", "symbol", "symbols"],
    "VERSION": ["as_of"],
    "ZONE": ["tz"],
}
_PARTED_BY_COMMAS = ("columns", "data")  # other lists may hold commas, so their flag is repeated


def flag_for(option: Option) -> click.Option:
    """It has no default of its own, since a flag that is left out is not passed to the verb."""
    word, default = option.name.replace("_", "-"), option.default
    if option.kind is bool:
        flag = f"--{word}" if default is False else f"--{word}/--no-{word}"
        shown = f"  [default: {word}]" if default else ""
        return click.Option([flag], is_flag=True, help=option.meaning + shown, show_default=False)
    placeholder, parse = _values(option)
    shown = "" if default in (REQUIRED, None, "", ()) else f"  [default: {default}]"
    return click.Option(
        [option.name, *_FLAGS.get(option.name, [f"--{word}"])],
        type=click.Choice(option.choices) if option.choices else option.kind,
        required=default is REQUIRED,
        multiple=parse is not None,
        callback=(lambda _context, _flag, given: parse(given)) if parse else None,
        metavar=None if option.choices else placeholder,
        help=option.meaning + " Repeat for more." * (parse in (list, _named)) + shown,
    )


def _values(option: Option) -> tuple[str, Callable[[Sequence[str]], Any] | None]:
    """The placeholder and, if the flag may be repeated, what joins its values into one."""
    listed = (shown for shown, names in _PLACEHOLDERS.items() if option.name in names)
    placeholder = next(listed, "TEXT" if option.kind is str else "N")
    if option.named:
        return (f"[NAME=]{placeholder}", _named) if option.many else ("NAME=VALUE,...", _pairs)
    if option.many and option.name in _PARTED_BY_COMMAS:
        return "A,B", lambda given: [part.strip() for text in given for part in text.split(",")]
    return placeholder, list if option.many else None


def _named(specs: Sequence[str]) -> dict[str, str]:
    """Each spec under the name before its `=`, or else under its own text."""
    found = (re.fullmatch(r"\s*(\w+)\s*=(?!=)(.*)", spec) or (spec,) * 3 for spec in specs)
    return {parts[1]: parts[2] for parts in found}


def _pairs(given: Sequence[str]) -> dict[str, str]:
    """A comma parts two pairs only where NAME= follows it, so that a value may hold one."""
    pairs = [pair.partition("=") for text in given for pair in re.split(",(?=[^,=]+=)", text)]
    for name, equals, _ in pairs:
        if not equals:
            raise UsageError(f"{name!r} should look like NAME=VALUE")
    return {name.strip(): value.strip() for name, _, value in pairs}

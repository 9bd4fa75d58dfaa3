"""Checks the arguments of every verb against its type hints, before any of them is used.

A hint is turned into a rule when its parameter is first given, so a call imports nothing more.
"""

from __future__ import annotations

import inspect
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, timedelta, tzinfo
from functools import cached_property, lru_cache, partial, wraps
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeVar, Union, cast, get_args, get_origin

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.read.frames import ArrowArray, ArrowStream, HasColumns

Function = TypeVar("Function", bound=Callable[..., Any])

_WRONG: Any = object()  # what a rule gives for a value that is not of its type
_ALIKE = NoneType, date, datetime  # if one such value passes a rule, all do
_LONGEST_SHOWN = 40
_NAMES: dict[Any, str] = {
    NoneType: "None",
    Callable: "a function",
    timedelta: "a timedelta",
    tzinfo: "a ZoneInfo",
    pl.Expr: "a Polars expression",
    **dict.fromkeys(
        [pl.DataFrame, pl.LazyFrame, HasColumns, ArrowStream, ArrowArray],
        "a Polars, pandas or Arrow frame",
    ),
}


class _Rule(NamedTuple):
    wanted: tuple[str, ...]  # in words, such as ("text", "None")
    accept: Callable[[Any], Any]  # gives the value in its plain form, or _WRONG


class _UnfitError(Exception):
    """A value is of the right kind but holds something wrong."""


def checked(function: Function) -> Function:
    """Make a wrong type, an unknown option or an odd character a `UsageError`.

    Near types arrive in their plain form: a Series, an array or an iterator as a list, and a
    NumPy number as a Python one.
    """
    parameters = _Parameters(function)

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        names = parameters.names(len(arguments), *options)
        plain = map(parameters.accept, names, names, arguments)
        return function(*plain, **(options and parameters.named(options)))

    return cast("Function", call)


class _Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = inspect.unwrap(function)
        self._title = f"`{function.__qualname__.removesuffix('.__init__').rpartition('.')[2]}`"
        self._rules: dict[str, _Rule] = {}
        self._passed: set[tuple[str, type]] = set()
        self.names = lru_cache(64)(self._names)

    @cached_property
    def _spec(self) -> inspect.FullArgSpec:
        return inspect.getfullargspec(self._function)

    @cached_property
    def _known(self) -> set[str]:
        return {*self._spec.args, *self._spec.kwonlyargs} - {"self"}

    @cached_property
    def _required(self) -> list[str]:
        spec = self._spec
        leading = spec.args[: len(spec.args) - len(spec.defaults or ())]
        return [*leading, *(n for n in spec.kwonlyargs if n not in (spec.kwonlydefaults or ()))]

    def _names(self, count: int, *options: str) -> list[str]:
        """The parameters that take this many positional arguments, beside these options."""
        names = self._spec.args[:count]
        if extra := count - len(names):
            if not self._spec.varargs:
                own = ", ".join(name for name in names if name != "self") or "nothing"
                raise UsageError(f"{self._title} takes {own} by position, and the rest by name")
            names += [self._spec.varargs] * extra
        for name in names:
            if name in options:
                raise UsageError(f"{self._title} was given `{name}=` twice")
        for name in self._required:
            if name not in names and name not in options:
                for option in options:  # a mistyped name is the likelier cause
                    self._owner(option)
                raise UsageError(f"{self._title} needs `{name}=`")
        return names

    def named(self, options: dict[str, Any]) -> dict[str, Any]:
        return {name: self.accept(name, self._owner(name), v) for name, v in options.items()}

    def _owner(self, option: str) -> str:
        """The parameter that takes this option."""
        if option in self._known:
            return option
        if self._spec.varkw and option.isprintable() and option != "self":
            return self._spec.varkw
        from difflib import get_close_matches

        near = get_close_matches(option, self._known, 1)
        others = f"; it has {', '.join(sorted(self._known))}" if self._known else ""
        advice = f"; did you mean `{near[0]}=`?" if near else others
        raise UsageError(f"{self._title} has no option {option!r}{advice}")

    def accept(self, name: str, parameter: str, value: Any) -> Any:
        if (parameter, type(value)) in self._passed:
            return value
        if (rule := self._rules.get(parameter)) is None:
            hint = self._function.__annotations__.get(parameter, "object")
            # Not `get_type_hints`, which would import the types of all the other parameters.
            rule = self._rules[parameter] = _rule(eval(hint, self._function.__globals__))
        try:
            if (plain := rule.accept(value)) is not _WRONG:
                if plain is value and (parameter == "self" or type(value) in _ALIKE):
                    self._passed.add((parameter, type(value)))
                return plain
            fault = f"must be {_either(rule.wanted)}, not {_show(value)}"
        except _UnfitError as error:
            fault = str(error)
        label = f"each of the {name}" if parameter == self._spec.varargs else f"`{name}=`"
        raise UsageError(f"{label} {fault}")


def _rule(hint: Any) -> _Rule:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if isinstance(hint, TypeVar):
        return _rule(hint.__bound__ or Any)
    if kind in (Union, UnionType):
        # A file's name need not be UTF-8, so where a path is allowed, text is checked as a path.
        is_path = any(get_origin(part) is os.PathLike for part in parts)
        rules = [_rule(part) for part in parts if not (is_path and part is str)]
        rules.sort(key=lambda rule: rule.wanted == ("a list",))  # lists last, as a dict is iterable
        wanted = dict.fromkeys(word for rule in rules for word in rule.wanted)
        return _Rule(tuple(wanted), partial(_first_that_fits, rules))
    if kind is Literal:
        return _Rule(tuple(map(repr, parts)), partial(_one_of, parts))
    if kind in _PLAIN:
        return _PLAIN[kind]
    if parts and issubclass(kind, Mapping):
        return _Rule(("a dict",), partial(_mapping, *map(_rule, parts)))
    if kind is tuple and parts and ... not in parts:
        return _Rule((f"a tuple of {len(parts)}",), partial(_tuple, [*map(_rule, parts)]))
    if parts and issubclass(kind, Iterable):
        return _Rule(("a list",), partial(_list, _rule(parts[0])))
    name = _NAMES.get(kind) or f"a {kind.__name__}"
    return _Rule((name,), lambda value: value if isinstance(value, kind) else _WRONG)


def _first_that_fits(rules: list[_Rule], value: Any) -> Any:
    for rule in rules:
        if (plain := rule.accept(value)) is not _WRONG:
            return plain
    return _WRONG


def _one_of(choices: tuple[str, ...], value: Any) -> Any:
    return _text(value) if isinstance(value, str) and value in choices else _WRONG


def _text(value: Any, encode: Callable[[str], bytes] = str.encode) -> Any:
    if not isinstance(value, str):
        return _WRONG
    # The text itself is not shown, since it may be a URL with a password.
    if "\0" in value:
        raise _UnfitError("holds a NUL character")
    try:
        value.isascii() or encode(value)
    except UnicodeEncodeError as error:
        raise _UnfitError(f"holds {value[error.start]!r}, which is not a character") from None
    return str.__str__(value)  # a plain str, even from a NumPy string or an Enum


def _path(value: Any) -> Any:
    if not isinstance(value, str | os.PathLike):
        return _WRONG
    return _WRONG if _text(os.fspath(value), os.fsencode) is _WRONG else value


def _flag(value: Any) -> Any:
    return bool(value) if isinstance(value, bool | np.bool_) else _WRONG


def _whole_number(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        return _WRONG
    if operator.index(value).bit_length() > 63:
        raise _UnfitError("is too large")
    return operator.index(value)


def _number(value: Any) -> Any:
    if isinstance(value, int | np.integer):
        return _whole_number(value)
    return float(value) if isinstance(value, Real) else _WRONG


def _moment(value: Any) -> Any:
    if isinstance(value, date):
        return value
    # The text of a datetime64, a pandas Period or a year is a date that the parser understands.
    if isinstance(value, np.datetime64) or type(value).__name__ == "Period":
        return str(value)
    return _WRONG if (number := _whole_number(value)) is _WRONG else str(number)


def _anything(value: Any) -> Any:
    return _text(value) if isinstance(value, str) else value


_TEXT = _Rule(("text",), _text)
_PLAIN = {
    str: _TEXT,
    os.PathLike: _Rule(("a path",), _path),
    bool: _Rule(("True", "False"), _flag),
    int: _Rule(("a whole number",), _whole_number),
    float: _Rule(("a number",), _number),
    date: _Rule(("a date",), _moment),
    datetime: _Rule(("a datetime",), _moment),
    Any: _Rule(("anything",), _anything),
}


def _list(rule: _Rule, value: Any) -> Any:
    if type(value) is not list:
        # Iterating a frame would give its names, and text its letters.
        if isinstance(value, str | bytes | bytearray | pl.LazyFrame | HasColumns):
            return _WRONG
        if not isinstance(value, Iterable) or getattr(value, "ndim", 1) != 1:
            return _WRONG
        quick = getattr(value, "to_pylist", None) or getattr(value, "tolist", None)
        value = quick() if quick else list(value)
    if rule is _TEXT:
        try:
            _text("".join(value))  # checks thousands of symbols in one call
            return value
        except TypeError:
            pass  # the loop below names the item that is not text
    return [_item(rule, item) for item in value]


def _tuple(rules: list[_Rule], value: Any) -> Any:
    if not isinstance(value, tuple | list) or len(value) != len(rules):
        return _WRONG
    return tuple(map(_item, rules, value))


def _mapping(keys: _Rule, values: _Rule, value: Any) -> Any:
    if not isinstance(value, Mapping):
        return _WRONG
    return {_item(keys, key): _item(values, item) for key, item in value.items()}


def _item(rule: _Rule, item: Any) -> Any:
    if (plain := rule.accept(item)) is _WRONG:
        raise _UnfitError(f"holds {_show(item)} where it must be {_either(rule.wanted)}")
    return plain


def _either(words: tuple[str, ...]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}" if words[1:] else words[0]


def _show(value: Any) -> str:
    """A value for an error message. Long text and URLs, which may hold passwords, are not shown."""
    short = isinstance(value, str) and len(value) <= _LONGEST_SHOWN and "://" not in value
    small = isinstance(value, int) and value.bit_length() < 64
    if short or small or isinstance(value, float | None):
        return repr(value)
    return f"an object of type {type(value).__name__}"

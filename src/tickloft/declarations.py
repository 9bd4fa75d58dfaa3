"""What the verbs' signatures and docstrings declare of their options.

The commands, the HTTP queries and the reference are all made from this. It is read from the source
text, because importing the verbs would make `--help` wait for Polars.

An option is described in one docstring. Any other verb that takes it ends its `Args` with
"others: As for `bars`.", or whichever verb that is.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import cache
from inspect import cleandoc
from pathlib import Path
from typing import Any, NamedTuple

OTHERS = "others"
REQUIRED: Any = object()  # in place of a default
_PACKAGE = Path(__file__).parent
_INDENT = "\n    "


class Docstring(NamedTuple):
    text: str
    entries: dict[str, str]  # those of `Args`, where one key may name several: "start, end"
    example: str

    @staticmethod
    def parse(docstring: str) -> Docstring:
        rest, _, example = cleandoc(docstring).partition(f"\n\nExample:{_INDENT}")
        text, _, arguments = rest.partition(f"\n\nArgs:{_INDENT}")
        lines = arguments.replace(f"{_INDENT}    ", " ").split(_INDENT)
        entries = dict(line.split(": ", 1) for line in lines if line)
        return Docstring(text, entries, example.replace(_INDENT, "\n"))

    def __str__(self) -> str:
        arguments = "".join(f"{_INDENT}{names}: {text}" for names, text in self.entries.items())
        example = self.example.replace("\n", _INDENT)
        return f"{self.text}\n\nArgs:{arguments}\n\nExample:{_INDENT}{example}"

    @property
    def described(self) -> dict[str, str]:
        """The meaning of each option that this docstring describes itself."""
        own = {names: meaning for names, meaning in self.entries.items() if names != OTHERS}
        return {name: meaning for names, meaning in own.items() for name in names.split(", ")}

    @property
    def others(self) -> list[str]:
        """The verbs that describe its other options."""
        return self.entries.get(OTHERS, "").split("`")[1::2]

    def meanings(self, docstring_of: Callable[[str], Docstring]) -> dict[str, str]:
        """Its own meanings, and those that it takes from other verbs."""
        meanings = self.described
        for verb in self.others:
            meanings = docstring_of(verb).meanings(docstring_of) | meanings
        return meanings


class Option(NamedTuple):
    """A parameter of a verb, as far as text can give it."""

    name: str
    meaning: str
    default: Any
    kind: type | None  # of one value: str, bool, int or float. None if only Python can give it
    choices: tuple[str, ...]
    many: bool  # it takes a list
    named: bool  # it takes a mapping


@cache
def options_of(verb: str) -> dict[str, Option]:
    module, function = _definition(verb)
    signature, meanings = function.args, _docstring_of(verb).meanings(_docstring_of)
    leading, rest = signature.args[1:], [signature.vararg] if signature.vararg else []
    given = [*zip(leading[::-1], signature.defaults[::-1], strict=False)]
    given += zip(signature.kwonlyargs, signature.kw_defaults, strict=True)  # type: ignore[arg-type]
    defaults = {each.arg: ast.literal_eval(default) for each, default in given if default}
    options = {}
    for parameter in [*leading, *rest, *signature.kwonlyargs]:
        name, types = parameter.arg, list(_types(module, parameter.annotation))
        literals = tuple(str(each.value) for each in types if isinstance(each, ast.Constant))
        choices = () if "str" in types else literals
        kinds = (kind for kind in (str, bool, float, int) if kind.__name__ in types)
        options[name] = Option(
            name,
            meanings[name],
            defaults.get(name, REQUIRED),
            str if choices else next(kinds, None),
            choices,
            many="Iterable" in types or "Sequence" in types,
            named="Mapping" in types,
        )
    return options


def _docstring_of(verb: str) -> Docstring:
    return Docstring.parse(ast.get_docstring(_definition(verb)[1]) or "")


@cache
def _definition(verb: str) -> tuple[str, ast.FunctionDef]:
    """The module that holds a verb, and its definition there."""
    modules = (f"tickloft.loft.{path.stem}" for path in (_PACKAGE / "loft").glob("*.py"))
    return next(
        (module, member)
        for module in modules
        if f"def {verb}(" in _source(module)  # far quicker than parsing every module
        for group in _statements(module)
        if isinstance(group, ast.ClassDef)
        for member in group.body
        if isinstance(member, ast.FunctionDef) and member.name == verb
    )


def _types(module: str, hint: ast.expr | None) -> Iterator[str | ast.Constant]:
    """The names of the types in a hint and the values of its `Literal`s, with aliases opened."""
    match hint:
        case ast.Constant(str()):
            yield hint
        case ast.Name(name):
            yield from _aliased(module, name) or [name]
        case ast.Attribute(ast.Name("tickloft"), name):
            yield from _aliased("tickloft.__init__", name)
        case ast.Subscript(ast.Name("Callable") | ast.Attribute()):
            pass  # text cannot give what these hold
        case ast.AST():
            for part in ast.iter_child_nodes(hint):
                if isinstance(part, ast.expr):
                    yield from _types(module, part)


@cache
def _aliased(module: str, name: str) -> list[str | ast.Constant]:
    """The types for which a name stands in a module, if it is one of Tickloft's aliases."""
    for statement in _statements(module):
        match statement:
            case ast.Assign([ast.Name(target)], value) if target == name:
                return list(_types(module, value))
            case ast.ImportFrom(str(source), names) if source.startswith("tickloft."):
                if any(each.name == name for each in names):
                    return _aliased(source, name)
    return []


@cache
def _statements(module: str) -> list[ast.stmt]:
    """Those at the top of a module, and under its `if TYPE_CHECKING`."""
    body = ast.parse(_source(module)).body
    return [*body, *(inner for each in body if isinstance(each, ast.If) for inner in each.body)]


def _source(module: str) -> str:
    return _PACKAGE.parent.joinpath(module.replace(".", "/") + ".py").read_text(encoding="utf-8")

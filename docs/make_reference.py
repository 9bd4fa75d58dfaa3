"""Writes reference.md from the docstrings.

python docs/make_reference.py
"""

import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import get_origin

import tickloft
from tickloft.declarations import OTHERS, Docstring

PAGE = Path(__file__).with_name("reference.md")
# The module of the facade that each section shows.
SECTIONS = {
    "reading": "Reading",
    "finding": "Finding symbols",
    "writing": "Writing",
    "chains": "Options",
    "books": "Order books",
    "recording": "Recording",
    "syncing": "Vendors",
    "research": "Research",
    "joining": "Joins and events",
    "tables": "Own tables and index members",
    "sql": "Queries",
    "describing": "Instruments",
    "curating": "Checking and correcting",
    "history": "History and upkeep",
    "backups": "Backups",
    "exporting": "Files",
    "databases": "Databases",
    "viewing": "For the dashboard",
}
INTRODUCTION = """# Python reference

`python docs/make_reference.py` writes this page from the docstrings, which `help(loft.bars)` shows
too. The examples run on the store that `tickloft demo` makes, with `import polars as pl`.

`Frame` is a Polars frame or, with `frames="pandas"`, a [pandas frame](pandas.md). Arguments are
checked against these signatures first: a wrong type, an unknown option, or text that holds a NUL or
a lone surrogate is a `UsageError`."""
_WIDTH = 100


def verbs():
    """`open` and the methods of a loft, each module's in the order written."""
    found = {"open": tickloft.open}
    for group in tickloft.Loft.__mro__:
        found |= {name: each for name, each in vars(group).items() if not name.startswith("_")}
    return found


def as_written(member):
    return Docstring.parse(inspect.unwrap(member).__doc__ or "")


def home_of(option, verb):
    """The verb whose docstring describes an option that this one takes."""
    doc = as_written(verbs()[verb])
    if option in doc.described:
        return verb
    return next(filter(None, (home_of(option, other) for other in doc.others)), None)


def parameter_rows(name, doc):
    """Those that the verb describes, and then the others with a link to where they are."""
    rows = [(names.split(", "), text) for names, text in doc.entries.items() if names != OTHERS]
    homes = {}
    for option in inspect.signature(verbs()[name]).parameters:
        if option != "self" and option not in doc.described:
            homes.setdefault(home_of(option, name), []).append(option)
    rows += [(options, f"As for [`{home}`](#{home}).") for home, options in homes.items()]
    return [f"| {', '.join(f'`{one}`' for one in names)} | {text} |" for names, text in rows]


def signature(name, function):
    given = inspect.signature(function)
    parts, by_name = [], False
    for each in given.parameters.values():
        if each.name == "self":
            continue
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if each.kind is each.KEYWORD_ONLY and not by_name:
            parts.append("*")
        by_name = by_name or each.kind in (each.KEYWORD_ONLY, each.VAR_POSITIONAL)
        default = "" if each.default is each.empty else f" = {each.default!r}"
        parts.append(f"{stars}{each.name}: {each.annotation}{default}")
    result = f" -> {given.return_annotation}"
    line = f"({', '.join(parts)}){result}"
    if len(name + line) > _WIDTH:
        line = "(\n" + "".join(f"    {part},\n" for part in parts) + f"){result}"
    return name + line.replace("tickloft.", "").replace("'", '"')


def describe_verb(name, verb):
    doc = as_written(verb)
    call = f"{'tickloft' if name == 'open' else 'loft'}.{name}"
    yield f"### {name}"
    yield f"```text\n{signature(call, verb) if callable(verb) else call}\n```"
    yield doc.text
    if doc.entries:
        yield "\n".join(["| Parameter | Meaning |", "|---|---|", *parameter_rows(name, doc)])
    if doc.example:
        yield f"```pycon\n{doc.example}\n```"


def summary(kind):
    """The first sentence, unless Python made it up from the fields."""
    text = as_written(kind).text.partition("\n\n")[0].replace("\n", " ")
    return "" if text.startswith(f"{kind.__name__}(") else text


def members(kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    names = [*getattr(kind, "_fields", ()), *(field.name for field in fields), *vars(kind)]
    shown = (name for name in dict.fromkeys(names) if not name.startswith("_"))
    return ", ".join(f"`{n}{'()' * inspect.isfunction(vars(kind).get(n))}`" for n in shown)


def describe_names():
    types, errors, aliases = [], [], []
    for name in sorted({*tickloft.__all__} - {"Loft", "open", "Figure"}):
        kind = getattr(tickloft, name)
        if get_origin(kind):
            # Python's versions spell a union differently, so the page shows what the source says.
            spelt = _source_of(name).replace("|", "\\|")
            aliases.append(f"| `{name}` | `{spelt}` |")
        elif issubclass(kind, Exception):
            errors.append(f"| `{name}` | `{kind.__base__.__name__}` | {summary(kind)} |")
        else:
            types.append(f"| `{name}` | {summary(kind)} | {members(kind)} |")
    yield "## Types"
    yield "All can be imported from `tickloft`, as can Plotly's `Figure`."
    yield "\n".join(["| Type | What it is | Members |", "|---|---|---|", *types])
    yield "\n".join(["| Alias | Stands for |", "|---|---|", *aliases])
    yield "## Errors"
    yield "\n".join(["| Error | A kind of | When |", "|---|---|---|", *errors])


def _source_of(alias):
    module = next(module for module, names in tickloft._LAZY.items() if alias in names)
    source = inspect.getsource(import_module(module, "tickloft"))
    return re.search(rf"^{alias} = (.*?)(  #.*)?$", source, re.MULTILINE)[1]


def reference():
    sections = {module: [] for module in SECTIONS}
    for name, verb in verbs().items():
        if name != "open":
            sections[getattr(verb, "fget", verb).__module__.rpartition(".")[2]].append(name)
    contents = [
        f"| {SECTIONS[module]} | {', '.join(f'[{name}](#{name})' for name in names)} |"
        for module, names in sections.items()
    ]
    parts = [INTRODUCTION, "\n".join(["| Topic | Verbs |", "|---|---|", *contents])]
    parts += ["## Opening a store", *describe_verb("open", tickloft.open)]
    for module, names in sections.items():
        parts.append(f"## {SECTIONS[module]}")
        parts += [part for name in names for part in describe_verb(name, verbs()[name])]
    return "\n\n".join([*parts, *describe_names()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")

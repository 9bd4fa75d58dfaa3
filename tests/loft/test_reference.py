"""What an editor, `help` and the reference page show of the verbs."""

import doctest
import inspect
import subprocess
import sys
import typing
from pathlib import Path

import polars as pl
import pytest

import tickloft
from docs.make_reference import PAGE, home_of, reference, verbs
from tests.docs.test_examples import vendors  # noqa: F401
from tests.sources.vendors.conftest import market, serve  # noqa: F401
from tickloft.declarations import Docstring, options_of

VERBS = {name: verb for name, verb in verbs().items() if callable(verb)}
NOT_RUN = {"import_database", "preview_database", "watch"}  # need a server, or never end
FILES = {
    "prices/KO.csv": "date,open,high,low,close,volume\n2024-03-08,59.3,59.8,59,59.5,100\n",
    "earnings.csv": "symbol,announced,quarter,eps\nFAKE,2024-02-01,2023Q4,1.5\n",
    "members.csv": "symbol,added,removed\nFAKE,2020-01-02,\nMOCK,2020-01-02,2023-01-03\n",
}


def parameters(verb):
    return {
        name: each for name, each in inspect.signature(verb).parameters.items() if name != "self"
    }


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == reference(), "run python docs/make_reference.py"


@pytest.mark.parametrize("name", VERBS)
def test_each_parameter_is_described_and_each_type_exported(name):
    verb, doc = VERBS[name], Docstring.parse(VERBS[name].__doc__)
    described = list(doc.described)
    assert sorted(described) == sorted(parameters(verb))
    assert f".{name}(" in doc.example
    hints = typing.get_type_hints(verb)
    assert hints.keys() == {*described, "return"} and typing.Any not in hints.values()
    for kind in own_classes(hints["return"]):
        assert getattr(tickloft, kind.__name__) is kind and kind.__name__ in tickloft.__all__


def test_the_source_text_declares_what_python_sees():
    for name, verb in VERBS.items():
        if name not in ("open", "fix"):  # one is no method, and the other takes any column
            options = options_of(name)
            assert list(options) == list(parameters(verb))
            assert {o.name: o.meaning for o in options.values()} == Docstring.parse(
                verb.__doc__
            ).described
            for each in parameters(verb).values():
                assert each.default is each.empty or options[each.name].default == each.default


def test_an_option_has_the_type_that_it_has_where_it_is_described():
    def hint(verb, option):
        return parameters(VERBS[verb])[option].annotation.removesuffix(" | None")

    differing = [
        (name, option)
        for name, verb in VERBS.items()
        for option in parameters(verb)
        if hint(name, option) != hint(home_of(option, name), option)
    ]
    assert differing == []


@pytest.mark.parametrize("name", tickloft.__all__)
def test_an_exported_class_is_described_and_its_hints_resolve(name):
    kind = getattr(tickloft, name)
    if list(own_classes(kind)) == [kind] and kind is not tickloft.Loft:
        assert not inspect.getdoc(kind).startswith(f"{name}(")  # as a dataclass makes one up
        typing.get_type_hints(kind)
        for member, method in inspect.getmembers(kind, inspect.isfunction):
            if not member.startswith("_"):
                typing.get_type_hints(method)


def own_classes(hint):
    kind = typing.get_origin(hint) or hint
    if isinstance(kind, type) and kind.__module__.startswith("tickloft"):
        yield kind
    for part in typing.get_args(hint):
        yield from own_classes(part)


@pytest.mark.parametrize("name", sorted(VERBS.keys() - NOT_RUN))
def test_the_example_runs(name, demo, request):
    example = Docstring.parse(VERBS[name].__doc__).example
    if "loft.sync(" in example:
        request.getfixturevalue("vendors")
    for path, text in FILES.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(text)
    steps, names = doctest.DocTestParser().get_examples(example), {"loft": demo, "pl": pl}
    assert steps
    exec("".join(step.source for step in steps), {"tickloft": tickloft, **names})


def test_every_exported_name_exists_and_none_is_imported_early():
    assert all(getattr(tickloft, name) is not None for name in tickloft.__all__)
    script = "import sys, tickloft; assert not {'polars', 'numpy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)

"""Commands take their flags from their verbs."""

import pytest

import tickloft
from tickloft.cli import app
from tickloft.cli.commands import Command
from tickloft.declarations import options_of


@pytest.fixture
def passed(cli, monkeypatch):
    """What a command gives to a verb."""

    def run(verb, *words):
        calls = []

        def spy(_, *arguments, **options):
            calls.append((*arguments, options))
            raise SystemExit(0)

        monkeypatch.setattr(tickloft.Loft, verb, spy)
        result = cli(*words)
        assert result.code == 0, result.err
        return calls[0]

    return run


def test_only_what_is_typed_is_passed_on(passed):
    assert passed("ls", "ls") == ({},)
    assert passed("options", "options", "A", "--strike", "1.5", "--strike", "2", "B") == (
        {"symbols": ["A", "B"], "strike": [1.5, 2.0]},
    )
    words = ["--no-keep-ticks", "--price-scale", "1e-4", "--replace", "--only", "a,b"]
    words += ["--columns", "close=Px, last,time=1", "--columns", "open=O"]
    assert passed("import_files", "import", "a.csv", *words) == (
        "a.csv",
        {
            "keep_ticks": False,
            "price_scale": 1e-4,
            "replace": True,
            "only": ["a,b"],
            "columns": {"close": "Px, last", "time": "1", "open": "O"},
            "progress": None,
        },
    )


def test_lists_and_names(passed):
    assert passed("replay", "ticks", "--columns", "price, size")[0]["columns"] == ["price", "size"]
    assert passed("features", "features", "-f", "up=close>=open", "-f", "x==y")[0] == {
        "features": {"up": "close>=open", "x==y": "x==y"}
    }


@pytest.mark.parametrize(
    "words",
    [["features"], ["delist", "A"], ["bars", "--adjust", "some"], ["book", "--depth", "many"]],
)
def test_a_missing_or_malformed_flag_is_a_usage_error(cli, words):
    assert cli(*words).code == 2


def test_an_interrupt_exits_as_shells_expect(cli, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tickloft.Loft, "compact", interrupted)
    assert cli("compact").code == 130


def test_every_flag_has_help_and_few_options_lack_a_flag(cli):
    cli("--version")  # which registers the commands
    lacking = set()
    for command in app.commands.values():
        assert isinstance(command, Command)
        assert all(each.help for each in command.parameters if each.opts[0].startswith("-"))
        taken = {each.name for each in command.parameters}
        lacking |= {name for verb in command.verbs for name in options_of(verb)} - taken
    assert lacking == {"executor", "frames", "model", "progress", "stop", "universe", "url"}

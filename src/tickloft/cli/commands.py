"""Makes a command from its verbs, whose options it takes and whose docstrings are its help."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from tickloft.cli.app import app, open_loft, say
from tickloft.cli.flags import flag_for
from tickloft.cli.spelling import in_shell_names
from tickloft.declarations import Option, options_of

if TYPE_CHECKING:
    import polars as pl

Run = Callable[..., None]
SYMBOLS = "[SYMBOL]..."


class Command(click.Command):
    """Its parameters are made on first use, so that running one command reads only its verbs."""

    def __init__(
        self,
        name: str,
        run: Run,
        verbs: Sequence[str],
        without: Sequence[str],
        arguments: Mapping[str, str],
    ) -> None:
        super().__init__(name, callback=run, help=run.__doc__)
        self.verbs, self._without, self._arguments = verbs, without, arguments
        # Click's decorators leave their options here, the last one first.
        self._own = {each.name: each for each in getattr(run, "__click_params__", [])[::-1]}

    @cached_property
    def _options(self) -> dict[str, Option]:
        options: dict[str, Option] = {}
        for verb in self.verbs:
            options |= {name: one for name, one in options_of(verb).items() if name not in options}
        return options

    @cached_property
    def parameters(self) -> list[click.Parameter]:
        made: dict[str, click.Parameter] = {}
        for name, usage in self._arguments.items():
            count, required = -1 if usage.endswith("...") else 1, not usage.startswith("[")
            made[name] = click.Argument([name], required=required, nargs=count, metavar=usage)
        for name, option in self._options.items():
            if name in self._own:
                self._own[name].help = self._own[name].help or option.meaning
            elif option.kind and name not in made and name not in self._without:
                made[name] = flag_for(option)
        return [*made.values(), *self._own.values()]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        self.params = self.parameters
        return super().get_params(ctx)

    def invoke(self, ctx: click.Context) -> None:
        """Passes on the command's own options, and those of its verbs that were typed."""
        typed = click.core.ParameterSource.COMMANDLINE
        ctx.params = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in ctx.params.items()
            if name in self._own or (ctx.get_parameter_source(name) is typed and value != ())
        }
        super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = (each for each in self.get_params(ctx) if isinstance(each, click.Option))
        arguments = self._arguments.items()
        sections = {
            "Arguments": [(usage.strip("[]."), self._options[n].meaning) for n, usage in arguments],
            "Options": list(filter(None, (flag.get_help_record(ctx) for flag in flags))),
        }
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl([(row, in_shell_names(text, [self])) for row, text in rows])


def command(
    name: str, /, verbs: Sequence[str] | None = None, without: Sequence[str] = (), **arguments: str
) -> Callable[[Run], Run]:
    """Declare a command. It has a flag for each option of its verbs that text can give.

    An option that the function declares with `click.option` replaces the verb's of that name.

    Args:
        name: As it is typed.
        verbs: By default, the verb of that name.
        without: The verbs' options that it does not take.
        arguments: The options that it takes by position, each as its usage line shows it:
            `FILE`, `[FILE]` if it may be left out, or `FILE...` for several.
    """

    def declare(run: Run) -> Run:
        chosen = [name.replace("-", "_")] if verbs is None else verbs
        app.add_command(Command(name, run, chosen, without, arguments))
        return run

    return declare


class Output(NamedTuple):
    """How and where rows were asked to go."""

    format: str | None = None
    file: Path | None = None

    def emit(
        self,
        frames: pl.DataFrame | Iterable[pl.DataFrame],
        empty: Callable[[], pl.DataFrame] | None = None,
    ) -> None:
        """Write frames of one schema. `empty` gives the columns where there are no frames."""
        from tickloft.cli.output import emit

        emit(frames, self.format, self.file, empty)


def with_output(run: Run) -> Run:
    """Add --format and --output, which the command gets as its first argument."""

    @click.option(
        "--format",
        type=click.Choice(["table", "csv", "json", "parquet", "arrow", "xlsx", "hdf5"]),
        metavar="NAME",
        help="table, csv, json, parquet, arrow, xlsx or hdf5. By default the file's suffix, "
        "a table on a terminal, or else CSV.",
    )
    @click.option("--output", "-o", type=Path, metavar="FILE", help="Write to this file.")
    @wraps(run)
    def run_with_output(format: str | None, output: Path | None, **given: Any) -> None:
        run(Output(format, output), **given)

    return run_with_output


def command_for_rows(name: str, summary: str, /, **arguments: str) -> None:
    """Declare a command that gives the rows of the verb of its name."""

    def run(out: Output, **given: Any) -> None:
        out.emit(getattr(open_loft(), name)(**given))

    run.__doc__ = summary
    command(name, None, (), **arguments)(with_output(run))


def command_for_change(name: str, summary: str, /, **arguments: str) -> None:
    """Declare a command that says what the verb of its name did."""

    def run(**given: Any) -> None:
        say(getattr(open_loft(), name.replace("-", "_"))(**given))

    run.__doc__ = summary
    command(name, None, (), **arguments)(run)

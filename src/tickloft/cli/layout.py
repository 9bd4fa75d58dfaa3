"""How commands are laid out: their sections in `--help`, and where `--store` may stand."""

from __future__ import annotations

import click

SECTIONS = {
    "Try it": ["demo", "serve"],
    "Get data in": ["import", "answers", "init", "sync", "record", "status", "repair"],
    "Read": [
        "ls",
        "search",
        "bars",
        "ticks",
        "quotes",
        "options",
        "chain",
        "book",
        "latest",
        "table",
        "universe",
        "sql",
        "export",
    ],
    "Research": [
        "screen",
        "plot",
        "panel",
        "features",
        "dataset",
        "backtest",
        "around",
        "forecast",
        "store-derived",
    ],
    "Your own tables": ["write-table", "tables", "join", "delete-table"],
    "Index members": ["write-members", "members", "delete-members"],
    "Check and correct": ["check", "gaps", "explain", "fix", "delete"],
    "Instruments": [
        "describe",
        "write-instruments",
        "write-actions",
        "rename",
        "delist",
        "relist",
        "reuse",
    ],
    "History and upkeep": ["log", "diff", "snapshot", "compact", "prune", "backup", "restore"],
}


class Group(click.Group):
    """The top command, whose help lists the others in sections."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # The few long names would leave too little room for the summaries of all the others.
        width = max(len(name) for name in self.commands if "-" not in name)
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(n.ljust(width), self.commands[n].get_short_help_str(200)) for n in names]
                )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`--store` may also follow the command."""
        for at, word in enumerate(args):
            if word == "--":
                break
            if at and word.partition("=")[0] == "--store":
                end = at + (1 if "=" in word else 2)
                if end > len(args) or args[0].partition("=")[0] == "--store":
                    ctx.fail("Give --store once, with a path.")
                args = [*args[at:end], *args[:at], *args[end:]]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)  # as shells expect, where Click would give 1

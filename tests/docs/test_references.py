"""The docs name everything that exists, and nothing that does not."""

import re
from contextlib import suppress

import click
import pytest

import tickloft
from tests.docs.pages import PAGES, ROOT, blocks, name, pages_with, prose, read
from tickloft.cli import app, main

# The reference is generated and names every verb, so it proves nothing here.
EVERYTHING = "\n".join(read(page) for page in PAGES if page.name != "reference.md")
# Options of other programs that the prose mentions.
FOREIGN_OPTIONS = {
    "--only",
    "--repeat",
    "--peers",
    "--scale",
    "--variants",
    "--data",
    "--group",
    "--extra",
    "--all-extras",
}


@pytest.fixture(scope="module")
def group():
    with suppress(SystemExit):
        main(["--version"])  # which registers the commands
    return app


def options_of(command):
    params = command.get_params(click.Context(command))
    spellings = (one for param in params for one in (*param.opts, *param.secondary_opts))
    return {"--help", *(one for one in spellings if one.startswith("-"))}


def test_every_command_is_mentioned(group):
    shown = set(re.findall(r"(?:`?tickloft (?:--store \S+ )?|`)([a-z-]+)\b", EVERYTHING))
    assert sorted(group.commands.keys() - shown) == []


def test_every_verb_is_mentioned():
    verbs = {verb for verb in dir(tickloft.Loft) if not verb.startswith("_")}
    assert sorted(verbs - set(re.findall(r"(?:`?loft\.|\)\.|`)(\w+)", EVERYTHING))) == []


@pytest.mark.parametrize("page", pages_with("console", "text"), ids=name)
def test_examples_that_are_not_run_use_real_commands_and_options(page, group):
    for block in blocks(page, "console"):
        for line, words in block.commands():
            if "tickloft" not in words[:-1]:
                continue
            words = words[words.index("tickloft") + 1 :]
            command, *rest = words[2:] if words[0] == "--store" else words
            assert command in group.commands, line
            given = {word.partition("=")[0] for word in rest if re.match(r"--?[a-z]", word)}
            assert given <= options_of(group.commands[command]) | {"--store"}, line


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_verbs_and_options_in_prose_exist(page, group):
    assert set(re.findall(r"(?<![\w/.-])loft\.([a-z_]+)\(", read(page))) <= set(dir(tickloft.Loft))
    known = FOREIGN_OPTIONS.union(*map(options_of, [group, *group.commands.values()]))
    assert set(re.findall(r"`(--[a-z-]+)", prose(page))) <= known


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    readme = read(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []

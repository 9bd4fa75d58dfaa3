import re
import shlex

import polars as pl
import pytest

from tickloft import UsageError
from tickloft.cli.spelling import as_commands, as_flags


def test_options_are_spelt_as_flags():
    flags = {"--replace", "--no-keep-ticks", "--tz", "--date-format", "--columns"}
    for python, shell in {
        "replace=True": "--replace",
        "keep_ticks=False": "--no-keep-ticks",
        'tz="-05:00"': "--tz=-05:00",
        "date_format=": "--date-format",
        'date_format="%d %b"': "--date-format '%d %b'",
        'columns={"time": 1, "close": 5}': "--columns time=1,close=5",
        "executor=": "executor=",
    }.items():
        assert as_flags(f"give `{python}`.", flags) == f"give `{shell}`."


def test_a_command_advises_flags(loft, cli, tmp_path):
    (tmp_path / "cpi.csv").write_text("known_at,cpi\n2024-06-12 08:30,3.3\n")
    result = cli("--store", loft.path, "write-table", "cpi", tmp_path / "cpi.csv")
    assert result.code == 1 and "`--tz America/New_York`" in result.err


def test_calls_are_spelt_as_commands():
    commands = {"describe", "write-table", "prune"}
    for python, shell in {
        "loft.describe('A B', calendar='XNYS')": "tickloft describe 'A B' --calendar XNYS",
        "loft.prune(keep=1)": "tickloft prune --keep 1",
        "write_table": "write-table",
        "known_at": "known_at",
        "loft.prune(x y)": "loft.prune(x y)",
        "loft.other()": "loft.other()",
    }.items():
        assert as_commands(f"use `{python}`.", commands) == f"use `{shell}`."


def test_advice_works_as_it_is_spelt(loft, cli):
    loft.write_bars(pl.DataFrame({"date": ["2024-01-02"], "close": 1.0}), symbol="A")
    with pytest.raises(UsageError, match=re.escape("`loft.describe('A', currency='USD')`")):
        loft.bars(currency="USD")
    advice = cli("--store", loft.path, "bars", "--currency", "USD").err.split("`")[1]
    assert cli("--store", loft.path, *shlex.split(advice)[1:]).code == 0
    assert len(loft.bars(currency="USD")) == 1

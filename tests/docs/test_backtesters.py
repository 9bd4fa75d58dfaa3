"""The recipes of docs/backtesters.md give what a plain loop does."""

import json
import os
import subprocess
import sys
from statistics import fmean

import pytest

import tickloft
from tests.docs.pages import ROOT, blocks
from tickloft.sources.demo import demo_history

SHOW = """
import json
print(json.dumps([vectorbt_value, backtrader_value, backtesting_value, returns.to_dict()]))
"""


def crossover(bars):
    cash, shares, closes, trades = 100_000.0, 0, [], 0
    for price, close in bars.select("open", "close").iter_rows():
        wanted = 100 * (len(closes) >= 30 and fmean(closes[-10:]) > fmean(closes[-30:]))
        cash, shares, trades = cash - (wanted - shares) * price, wanted, trades + (wanted != shares)
        closes.append(close)
    assert trades > 10
    return cash + shares * closes[-1]


def test_the_recipes_agree_with_a_plain_loop(tmp_path):
    loft = tickloft.open(tmp_path / "tickloft-demo")
    loft.write_bars(demo_history(), basis="raw")
    script = "\n".join(block.text for block in blocks(ROOT / "docs/backtesters.md", "py")) + SHOW
    # Compiling vectorbt's loops would take far longer than running them.
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    *values, returns = json.loads(done.stdout.splitlines()[-1])
    assert values == pytest.approx([crossover(loft.bars("FAKE", "2020", adjust="all"))] * 3, 1e-9)
    start = loft.ls(list(returns))["first"].max()
    for symbol, found in returns.items():
        closes = loft.bars(symbol, start, adjust="all")["close"]
        assert found == pytest.approx(closes[-1] / closes[0] - 1)

"""Nightly files of many true histories give the returns of one last download, or a question.

TICKLOFT_TOP_UP_SEEDS sets how many seeds are run.
"""

import os
import random
from contextlib import suppress
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import tickloft

DAYS = [day for n in range(33) if (day := date(2024, 4, 1) + timedelta(n)).weekday() < 5]
NIGHTS = 3
# The decimals saved, whether actions are listed, the bars shared, and whether the last bar of each
# night is saved in mid-session.
CASES = list(product([2, 4, 9], [True, False], [0, 1, 4], [False, True]))


class History:
    """Bars in whole cents, with a split or a dividend on about every fourth day."""

    def __init__(self, chance):
        self.nights = [*sorted(chance.sample(range(5, len(DAYS) - 1), NIGHTS - 1)), len(DAYS) - 1]
        self.bars, self.actions, close = [], [], chance.uniform(40, 400)
        for day in range(len(DAYS)):
            split = chance.choice([2, 1.5, 1.05, 0.5]) if day and chance.random() < 0.08 else 0
            pays = day % 6 == 5 and not split and chance.random() < 0.8
            dividend = round(close * chance.uniform(0.001, 0.03), 2) * pays
            opening = (close / (split or 1) - dividend) * chance.uniform(0.99, 1.01)
            close = opening * chance.uniform(0.97, 1.03)
            prices = opening, max(opening, close) * 1.005, min(opening, close) * 0.995, close
            self.bars.append([*(round(price, 2) for price in prices), chance.randint(1, 999) * 1e4])
            self.actions.append((dividend, split))

    def download(self, today, *, under_way=False):
        """Each day's open, high, low, close, volume, dividend and split."""
        rows, factor, shares = [], 1.0, 1.0
        for day in range(today, -1, -1):
            (*prices, volume), (dividend, split) = self.bars[day], self.actions[day]
            if under_way and day == today:
                last = round((prices[0] + prices[2]) / 2, 2)
                prices, volume = [prices[0], prices[1], last, last], volume * 0.37
            scaled = (price * factor / shares for price in prices)
            rows.append([*scaled, round(volume * shares), dividend / shares, split])
            factor *= 1 - dividend / self.bars[day - 1][3]
            shares *= split or 1
        return rows[::-1]


def save(path, rows, first, digits, lists_actions):
    names = ["Date", "Open", "High", "Low", "Close", "Volume", "Dividends", "Stock Splits"]
    lines = [names] + [
        [DAYS[day], *(round(price, digits) for price in row[:4]), *row[4:]]
        for day, row in enumerate(rows)
        if day >= first
    ]
    path.write_text(
        "".join(",".join(map(str, one[: 6 + 2 * lists_actions])) + "\n" for one in lines)
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("TICKLOFT_TOP_UP_SEEDS", "1"))))
@pytest.mark.parametrize("answer", [None, "last"])
def test_top_ups_are_right_or_a_question(loft, tmp_path, answer, seed):
    chance = random.Random(f"{seed} {answer}")
    cases = {f"S{number}": (History(chance), *case) for number, case in enumerate(CASES)}
    asked, last_download = {}, {}
    for night in range(NIGHTS):
        (folder := tmp_path / str(night)).mkdir()
        taken = {}
        for symbol, (history, digits, lists_actions, overlap, under_way) in cases.items():
            if symbol not in asked:
                first = history.nights[night - 1] + 1 - overlap if night else 0
                taken[symbol] = history.download(
                    history.nights[night], under_way=under_way and overlap
                )
                save(folder / f"{symbol}.csv", taken[symbol], first, digits, lists_actions)
        try:
            loft.import_files(folder, basis="all", interval="1d", adjusted_to=answer)
        except tickloft.ImportFailedError as failed:
            asked |= {Path(name).stem: str(why) for name, why in failed.report.failures.items()}
        last_download |= {symbol: rows for symbol, rows in taken.items() if symbol not in asked}

    stored = loft.bars(adjust="all").partition_by("symbol", as_dict=True)
    for symbol, (history, digits, lists_actions, overlap, under_way) in cases.items():
        if overlap > under_way or (lists_actions and (answer or overlap)):
            assert symbol not in asked, asked[symbol]
        got, expected = stored[symbol,], np.array(last_download[symbol])
        rounding = 1e-6 + 4 * 10.0**-digits / min(
            min(bar[2] for bar in history.bars), expected[:, 2].min()
        )
        returns = (np.diff(np.log(closes)) for closes in (got["close"], expected[:, 3]))
        assert next(returns) == pytest.approx(next(returns), abs=rounding), symbol
        if lists_actions:
            assert got["volume"].to_list() == pytest.approx(expected[:, 4], rel=1e-4), symbol

    version = loft.version
    with suppress(tickloft.ImportFailedError):
        loft.import_files(tmp_path / "0", basis="all", interval="1d", adjusted_to=answer)
    assert loft.version == version

from datetime import date, timedelta

import polars as pl
import pytest

from tickloft.market.calendars import get_calendar
from tickloft.sources.vendors.replies import ACTIONS
from tickloft.sync.units import Download


def mended(bars, currency, kind="stock", dividend=None):
    """A bar is one price or four. The dividend is on the second day."""
    days = [date(2024, 6, 3) + timedelta(n) for n in range(len(bars))]
    prices = [bar if isinstance(bar, tuple) else (bar,) * 4 for bar in bars]
    schema = dict.fromkeys(("open", "high", "low", "close"), pl.Float64)
    rows = pl.DataFrame(prices, schema, orient="row").with_columns(time=pl.Series(days), volume=1.0)
    actions = pl.DataFrame([{"ex_date": days[1], "dividend": dividend}], ACTIONS)
    download = Download(rows, actions, get_calendar("24/7"), currency)
    download.mend(rows.clear(), kind)
    return download


@pytest.mark.parametrize(
    ("currency", "sent", "right"),
    [
        ("GBp", [70, 0.71, 72], [70, 71, 72]),
        ("GBp", [0.7, 0.71, 72, 73], [70, 71, 72, 73]),
        ("ZAc", [70, 71, 72, 73, 7400], [70, 71, 72, 73, 74]),
        ("GBp", [70, 71, 0.72, 20, 21, 22], [70, 71, 72, 20, 21, 22]),
        ("USD", [70, 0.71, 72, 7300, 74], [70, 71, 72, 73, 74]),
    ],
)
def test_prices_in_the_wrong_unit(currency, sent, right):
    assert mended(sent, currency).rows["close"].to_list() == pytest.approx(right)


@pytest.mark.parametrize(
    ("currency", "kind", "sent"),
    [
        ("USD", "stock", [70, 71, 0.7, 0.6]),
        ("USD", "stock", [70, 0.7, 0.6, 0.5]),
        ("USD", "stock", [0.0001, 0.01, 0.0001]),
        ("USD", "crypto", [70, 0.7, 70]),
        ("GBp", "stock", [70, 71, 3, 0, -1, 2]),
    ],
)
def test_moves_that_may_be_real_stay(currency, kind, sent):
    assert mended(sent, currency, kind).rows["close"].to_list() == sent


def test_a_close_in_the_wrong_unit_gives_up_the_low():
    download = mended([61, (58, 62, 0.6, 0.6), 59], "GBp")
    assert download.rows.row(1)[:4] == pytest.approx((58, 62, 58, 60))


@pytest.mark.parametrize(
    ("after", "sent", "right"), [(96, 400, 4), (96, 0.04, 4), (100, 0.04, 0.04), (55, 45, 45)]
)
def test_a_dividends_unit_is_judged_by_the_fall_of_the_price(after, sent, right):
    assert mended([100, after], "GBp", dividend=sent).actions["dividend"][0] == pytest.approx(right)

from datetime import date, datetime
from zoneinfo import ZoneInfo

import polars as pl


def test_hours_that_span_a_lunch_break_make_a_day(loft):
    hours = [datetime(2024, 6, 7, hour, tzinfo=ZoneInfo("Asia/Tokyo")) for hour in range(8, 15)]
    closes = [99.0, 10, 11, 12, 19, 14, 15]  # the first is before the open
    prices = dict.fromkeys(("open", "high", "low", "close"), closes)
    rows = pl.DataFrame({"time": hours, **prices, "volume": 5})
    loft.write_bars(rows, symbol="7203.T", interval="1h", calendar="XTKS")
    days = loft.bars("7203.T", interval="1d").drop("symbol")
    assert days.rows() == [(date(2024, 6, 7), 10, 19, 10, 15, 30)]

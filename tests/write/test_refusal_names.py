"""A refusal names an instrument by today's ticker, never by its permanent key."""

from datetime import UTC, date, datetime

import polars as pl
import pytest

from tickloft import ConflictError


def bar(day, **columns):
    return pl.DataFrame({"time": [date(2024, 3, day)], "close": [10.0], **columns})


def ticks(prices):
    times = [datetime(2024, 3, 4, 15, 0, second, tzinfo=UTC) for second in range(len(prices))]
    return pl.DataFrame({"time": times, "price": prices, "size": 1.0})


def test_refusals_name_a_renamed_instrument_by_its_new_ticker(loft):
    loft.write_bars(bar(1, currency=["USD"]), symbol="OLD", basis="raw")
    loft.write_ticks(ticks([10.0, 11.0, 12.0]), symbol="OLD")
    loft.rename("OLD", "NEW", on="2024-03-05")
    with pytest.raises(ConflictError, match="gives NEW the currency EUR"):
        loft.write_bars(bar(6, currency=["EUR"]), symbol="NEW")
    with pytest.raises(ConflictError, match="stored NEW has basis raw"):
        loft.write_bars(bar(6), symbol="NEW", basis="all")
    with pytest.raises(ConflictError, match="ticks for NEW overlap"):
        loft.write_ticks(ticks([10.0, 11.5, 12.0]), symbol="NEW", current_tickers=True)

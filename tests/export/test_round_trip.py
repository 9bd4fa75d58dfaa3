from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tickloft

FORMATS = {"csv": "csv", "parquet": "parquet", "arrow": "arrow", "xlsx": "xlsx", "hdf5": "h5"}
SYMBOLS = [
    *("NA", "NULL", "TRUE", "0700", "700", "NAN", "1e5", "2024-01-02", "KO", "ko", "Ko", "CON"),
    *("BRK/B", "..", "../up", "a\\b", "C:", "^GSPC", "ES=F", "=1+1", "'=1+1", "-X", "@ES", "+"),
    *("a,b", 'say "x"', "FYAI X", "é", "日経", "README", "data", "*", "#1", "<r>x</r>", "_x0041_"),
]
NUMBERS = [0.1 + 0.2, -5.0, 0.0, 1e-9, 123456789.12345679, 1 / 3, 1e22, 1.234]
OPEN = datetime(2024, 3, 8, 14, 30, tzinfo=UTC)

every_format = pytest.mark.parametrize("format", FORMATS)
both_ways = pytest.mark.parametrize("per_symbol", [False, True], ids=["one", "each"])


def bars(times, symbols):
    keys = pl.DataFrame({"time": times}).join(pl.DataFrame({"symbol": symbols}), how="cross")
    return keys.with_columns(
        pl.Series(name, [NUMBERS[(row + shift) % len(NUMBERS)] for row in range(len(keys))])
        for shift, name in enumerate(["open", "high", "low", "close", "volume"])
    )


def back(loft, tmp_path, format, per_symbol=False, **options):
    path = tmp_path / ("out" if per_symbol else f"out.{FORMATS[format]}")
    loft.export(path, format=format, per_symbol=per_symbol, **options)
    copy = tickloft.open(tmp_path / "copy")
    copy.import_files(path)
    return copy


def same(left, right):
    text = {"symbol": pl.String}
    assert_frame_equal(left.cast(text), right.cast(text), check_exact=True)


@every_format
@both_ways
def test_daily_bars_of_odd_symbols(loft, tmp_path, format, per_symbol):
    loft.write_bars(bars([date(2024, 1, 2), date(2024, 1, 3)], SYMBOLS))
    assert set(loft.bars()["symbol"]) == set(SYMBOLS)
    same(back(loft, tmp_path, format, per_symbol).bars(), loft.bars())
    assert loft.import_files(next(tmp_path.glob("out*"))).version is None


@every_format
def test_old_dates_missing_values_and_other_columns(loft, tmp_path, format):
    days = [date(1885, 2, 16), date(1900, 2, 28), date(1962, 1, 2), date(1962, 1, 3)]
    extras = {
        "volume": [None, 1.5, None, 2.0**60],
        "open": [1.0, None, 2.0, 3.0],
        "adj_close": [1.0, 2.0, None, 4.0],
        "remark": ["=cmd|' /C calc'!A0", None, "two\nlines", "NA"],
        "=header": [1.5, 2.5, 3.5, None],
    }
    loft.write_bars(bars(days, ["A"]).with_columns(pl.DataFrame(extras)), interval="1d")
    same(back(loft, tmp_path, format).bars(), loft.bars())


@every_format
@both_ways
def test_intraday_bars(loft, tmp_path, format, per_symbol):
    loft.write_bars(bars([OPEN + timedelta(minutes=5 * n) for n in range(4)], ["A", "b"]))
    copy = back(loft, tmp_path, format, per_symbol, interval="5m")
    same(copy.table("bars_5m"), loft.table("bars_5m"))


@every_format
@both_ways
def test_ticks_keep_nanoseconds_repeats_and_order(loft, tmp_path, format, per_symbol):
    nanoseconds = pl.Series([0, 1, 1, 1, 1, 999_999_999]) + int(OPEN.timestamp()) * 10**9
    ticks = {
        "time": nanoseconds.cast(pl.Datetime("ns", "UTC")),
        "symbol": ["B", "A", "A", "A", "A", "B"],
        "price": [7.0, 13.0, 10.0, 12.0, 12.0, -1.0],
        "size": [1.0, 0.001, 1.0, 1.0, 1.0, None],
        "conditions": ["@ F", "1", "1_24", "012", "012", None],
    }
    loft.write_ticks(pl.DataFrame(ticks))
    same(back(loft, tmp_path, format, per_symbol, interval="ticks").ticks(), loft.ticks())


@pytest.mark.parametrize(
    ("times", "interval", "stated"),
    [
        ([date(2024, 1, 1) + timedelta(n) for n in range(9)], "1d", False),
        ([OPEN + timedelta(minutes=n) for n in range(9)], "1m", False),
        ([date(2024, 1, 1) + timedelta(7 * n) for n in range(9)], "1d", True),
        ([date(2024, 1, 1)], "1w", True),
        ([OPEN + timedelta(minutes=5 * n) for n in range(9)], "1m", True),
        ([OPEN], "1m", True),
        ([datetime(2024, 1, day, tzinfo=UTC) for day in (2, 3, 4)], "4h", True),
    ],
)
def test_csv_states_an_interval_that_its_stamps_hide(loft, tmp_path, times, interval, stated):
    loft.write_bars(bars(times, ["A", "B"]), interval=interval)
    copy = back(loft, tmp_path, "csv", interval=interval)
    same(copy.table(f"bars_{interval}"), loft.table(f"bars_{interval}"))
    assert ("tickloft_interval" in pl.read_csv(tmp_path / "out.csv")) == stated


@every_format
def test_quotes(loft, tmp_path, format):
    quotes = {"time": [OPEN] * 2, "symbol": "A", "bid": [1.0, None], "ask": [1.5, 2.0]}
    loft.write_quotes(pl.DataFrame(quotes | {"bid_size": [1.0, None], "ask_size": [3.0, 4.0]}))
    same(back(loft, tmp_path, format, interval="quotes").quotes(), loft.quotes())


@every_format
def test_what_rows_cannot_show_travels_with_the_file(loft, tmp_path, format):
    loft.write_bars(bars([OPEN], ["A"]), interval="15m", basis="splits", calendar="XNYS")
    copy = back(loft, tmp_path, format, interval="15m")
    assert copy.ls().select("interval", "basis", "calendar").rows() == [("15m", "splits", "XNYS")]


@pytest.mark.parametrize("format", ["parquet", "arrow", "hdf5"])
def test_typed_columns(loft, tmp_path, format):
    extras = {
        "id": [2**62 + 1, None],
        "halted": [None, True],
        "empty": ["", None],
        "settles": [date(2024, 1, 4), None],
        "seen": [None, OPEN],
        "lag": [timedelta(seconds=1), None],
    }
    days = [date(2024, 1, 2), date(2024, 1, 3)]
    loft.write_bars(bars(days, ["A"]).with_columns(pl.DataFrame(extras)))
    same(back(loft, tmp_path, format).bars(), loft.bars())


@settings(max_examples=25)
@given(
    format=st.sampled_from(list(FORMATS)),
    symbols=st.lists(
        st.text("aZ0.'=-+@,;\" /é", min_size=1, max_size=5).filter(lambda s: s == s.strip()),
        min_size=1,
        max_size=4,
        unique=True,
    ),
    close=st.floats(allow_nan=False, allow_infinity=False),
)
def test_any_symbols_and_numbers(tmp_path_factory, format, symbols, close):
    folder = tmp_path_factory.mktemp("case")
    loft = tickloft.open(folder / "loft")
    rows = bars([date(2024, 1, 2), date(2024, 1, 3)], symbols).with_columns(close=pl.lit(close))
    loft.write_bars(rows)
    same(back(loft, folder, format).bars(), loft.bars())


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_a_few_weeks_come_back_beside_their_days(loft, tmp_path, suffix):
    loft.write_bars(bars([date(2024, 4, day) for day in (1, 2, 8, 9, 15, 16)], ["A", "B"]))
    loft.export(path := tmp_path / f"weeks.{suffix}", interval="1w")
    assert loft.import_files(path).version is None

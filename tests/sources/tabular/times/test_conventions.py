"""One true week, written in many conventions, comes back the same or is refused by name."""

import random
import re
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from tests.sources.tabular.helpers import HEADER, daily, outcomes, utc
from tests.sources.tabular.times.helpers import calendars
from tickloft import ImportFailedError, InputError
from tickloft.market.intervals import DAY, MINUTE
from tickloft.market.schema import TICKS, Shape
from tickloft.sources.tabular.conventions import vet

# Zone, and each stretch of trading in minutes from the trading day's local midnight.
MARKETS = {
    "XNYS": ("America/New_York", [(570, 960)]),
    "XLON": ("Europe/London", [(480, 990)]),
    "XHKG": ("Asia/Hong_Kong", [(570, 720), (780, 960)]),
    "XTKS": ("Asia/Tokyo", [(540, 690), (750, 900)]),
    "NSE": ("Asia/Kolkata", [(555, 930)]),
    "FX": ("America/New_York", [(-420, 1020)]),
}
MONDAYS = [date(2024, 2, 5), date(2024, 6, 24), date(2023, 11, 6)]  # weeks without holidays


def local(market, day, minutes):
    midnight = datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(MARKETS[market][0]))
    return (midnight + timedelta(minutes=minutes)).astimezone(UTC)


def true_bars(market, monday, minutes, days=5):
    """The start and the end of each bar. The last before a close may be short."""
    return [
        (local(market, day, at), local(market, day, min(at + minutes, close)))
        for day in (monday + timedelta(n) for n in range(days))
        for open_, close in MARKETS[market][1]
        for at in range(open_, close, minutes)
    ]


def spelt(instant, style, zone):
    if style == "epoch":
        return str(int(instant.timestamp()))
    shown = instant.astimezone(
        ZoneInfo({"local": zone, "offset": zone, "z": "UTC"}.get(style, style))
    )
    return shown.isoformat() if style in ("offset", "z") else f"{shown:%Y-%m-%d %H:%M:%S}"


def text_of(stamps, chance=None):
    lines = [f"{stamp},{n + 1},10\n" for n, stamp in enumerate(stamps)]
    if chance:
        order = chance.choice(["oldest", "newest", "any"])
        lines = chance.sample(lines, len(lines)) if order == "any" else lines
        lines = lines[::-1] if order == "newest" else lines
    return "time,close,volume\n" + "".join(lines)


def read_or_answer(read, text, answers, **options):
    """Give the true value of each option that a question offers, until the file is read."""
    while True:
        try:
            return read(text, **options), options
        except InputError as error:
            (name,) = {name for choice in error.choices for name in choice.options}
            assert name not in options, error
            options[name] = answers[name]


@pytest.mark.parametrize("seed", [*range(80), 312])
def test_a_week_of_intraday_bars(read, seed):
    chance = random.Random(seed)
    market, minutes = chance.choice(list(MARKETS)), chance.choice([1, 5, 15, 30, 60])
    side, zone = chance.choice(["start", "end"]), MARKETS[market][0]
    style = chance.choice(["local", "UTC", "offset", "z", "epoch", "America/Chicago"])
    if (style, side, minutes) == ("America/Chicago", "end", 60):
        side = "start"  # as ends, these would be New York's starts to the minute
    bars = true_bars(market, chance.choice(MONDAYS), minutes)
    if minutes <= 5 and chance.random() < 0.4:
        bars = [bar for bar in bars if chance.random() < 0.97]
    text = text_of([spelt(bar[side == "end"], style, zone) for bar in bars], chance)
    known = chance.choice([{"calendar": market}, {"stored": calendars(KO=market)}])
    answers = {
        "tz": zone if style == "local" else style,
        "stamped": side,
        "interval": f"{minutes}m",
    }

    rows, _ = read_or_answer(read, text + f"{spelt(bars[0][0], style, zone)},,\n", answers, **known)
    assert rows.sort("close")["time"].to_list() == [start for start, _ in bars]
    assert read.feed.skipped == {0: 1}


@pytest.mark.parametrize("seed", range(60))
def test_a_week_of_daily_bars(read, seed):
    chance = random.Random(seed)
    market, monday = chance.choice(list(MARKETS)), chance.choice(MONDAYS)
    zone, stretches = MARKETS[market]
    days = [monday + timedelta(n) for n in range(5)][slice(*chance.choice([(0, 5), (1, 4)]))]
    side, minutes = chance.choice(
        [("start", min(stretches[0][0], 0)), ("start", stretches[0][0]), ("end", stretches[-1][1])]
    )
    style = chance.choice(["local", "offset", "z", "epoch"])
    text = text_of([spelt(local(market, day, minutes), style, zone) for day in days], chance)
    known = chance.choice([{"calendar": market}, {"stored": calendars(KO=market)}])

    rows, _ = read_or_answer(read, text, {"stamped": side, "interval": "1d"}, **known)
    assert rows.sort("close")["time"].to_list() == days
    assert not read.feed.skipped


@pytest.mark.parametrize("style", ["local", "UTC"])
def test_five_full_sessions_are_proof_and_the_report_says_so(loft, write, style):
    bars = true_bars("XNYS", MONDAYS[0], 5)
    loft.write_bars(
        pl.DataFrame({"time": [date(2024, 1, 2)], "close": 1}), symbol="KO", calendar="XNYS"
    )
    text = text_of([spelt(end, style, "America/New_York") for _, end in bars])
    report = loft.import_files(write(text))
    assert loft.bars(interval="5m")["time"].to_list() == [start for start, _ in bars]
    assert loft.bars(start="2024-02-05")["close"].to_list() == [78, 156, 234, 312, 390]
    assert "ends of bars" in str(report)
    assert ("in UTC" in str(report)) == (style == "UTC")


@pytest.mark.parametrize(
    ("side", "style", "answer"), [(1, "local", {"stamped": "end"}), (0, "UTC", {"tz": "UTC"})]
)
@pytest.mark.parametrize("flaw", ["four days", "one day fits as written", "a bar fits neither"])
def test_less_than_proof_is_a_question(read, side, style, answer, flaw):
    bars = true_bars("XNYS", MONDAYS[0], 5, days=4 if flaw == "four days" else 5)
    if flaw != "four days":
        bars += true_bars("XNYS", MONDAYS[0] + timedelta(7), 5)
    if flaw == "one day fits as written":
        bars = [bar for bar in bars if not utc(2024, 2, 7, 15) < bar[0] < utc(2024, 2, 8)]
    if flaw == "a bar fits neither":
        bars.append((utc(2024, 2, 16, 23), utc(2024, 2, 16, 23, 5)))
    text = text_of([spelt(bar[side], style, "America/New_York") for bar in bars])
    with pytest.raises(InputError) as asked:
        read(text, calendar="XNYS")
    assert answer in [choice.options for choice in asked.value.choices]
    assert read(text, calendar="XNYS", **answer)["time"].to_list() == [bar[0] for bar in bars]


def test_options_win_over_the_calendar(read):
    bars = true_bars("XNYS", MONDAYS[0], 30)
    text = text_of([spelt(end, "UTC", "") for _, end in bars])
    rows = read(text, calendar="XNYS", tz="America/New_York", stamped="start")
    assert rows["time"][0] == utc(2024, 2, 5, 20)


def test_a_closing_auction_bar_is_no_sign_of_ends(read):
    starts = [start for start, _ in true_bars("XNYS", MONDAYS[0], 1, days=1)]
    stamps = [*starts, utc(2024, 2, 5, 21)]
    assert read(text_of(stamps), calendar="XNYS")["time"].to_list() == stamps


def test_a_late_opening_is_not_taken_for_ends_beside_files_that_begin_at_the_open(write):
    starts, ends = zip(*true_bars("XNYS", MONDAYS[0], 1, days=1), strict=True)
    evening = [ends[-1] + timedelta(minutes=n) for n in (2, 9)]
    texts = {"A": starts, "B": ends, "C": [*ends, *evening]}
    paths = [write(text_of(stamps), f"{name}.csv") for name, stamps in texts.items()]
    _, late, with_evening = map(outcomes(paths, calendar="XNYS").get, map(str, paths))
    assert '`stamped="start"`' in late
    assert with_evening[1]["time"][0] == ends[0]


def test_files_of_a_day_each_are_proven_together_and_thin_ones_with_them(write):
    ends = [end for _, end in true_bars("XNYS", MONDAYS[0], 5)]
    days = [write(text_of(ends[78 * n : 78 * n + 78]), f"A{n}.csv") for n in range(5)]
    thin = write(text_of(ends[30:40]), "B.csv")
    assert outcomes([*days, thin], calendar="XNYS")[str(thin)][1]["time"].to_list() == ends[29:39]
    asked = outcomes([*days[:4], thin], calendar="XNYS")
    assert len(asked) == 5
    assert all(text.startswith(name) and 'stamped="end"' in text for name, text in asked.items())


@pytest.mark.parametrize("style", ["local", "UTC"])
def test_a_short_top_up_is_read_as_the_first_import_proved(loft, write, style):
    bars = true_bars("XNYS", MONDAYS[0], 5) + true_bars("XNYS", date(2024, 2, 12), 5)[20:32]
    stamps = [spelt(end, style, "America/New_York") for _, end in bars]
    first = write(text_of(stamps[:390]))
    loft.import_files(first, calendar="XNYS")
    assert loft.import_files(first).version is None
    assert "like those before" in str(loft.import_files(write(text_of(stamps[390:]))))
    assert loft.bars(interval="5m")["time"].to_list() == [start for start, _ in bars]


def test_one_more_date_is_moved_if_the_others_were(loft, write):
    early = "".join(daily(5, date(2024, 6, 2) + timedelta(7 * week)) for week in range(5))
    loft.import_files(write(HEADER + early), calendar="XTKS")
    loft.import_files(write(HEADER + daily(1, date(2024, 7, 8))))
    assert loft.bars()["time"].gather([0, -1]).to_list() == [date(2024, 6, 3), date(2024, 7, 9)]
    on_time = write(HEADER + daily(1, date(2024, 7, 12)))
    with pytest.raises(ImportFailedError, match="as they are"):
        loft.import_files(on_time)
    loft.import_files(on_time, stamped="end")
    loft.import_files(write(HEADER + daily(1, date(2024, 7, 16))))
    assert loft.bars()["time"].tail(2).to_list() == [date(2024, 7, 12), date(2024, 7, 16)]


def test_extended_hours_stamped_at_their_end_are_asked_about(read):
    lines = [
        f"2024-02-0{day} {at // 60:02}:{at % 60:02},1,{9000 if 570 < at <= 960 else 50}\n"
        for day in (5, 6)
        for at in range(481, 1021)
    ]
    with pytest.raises(InputError, match="`stamped="):
        read("time,close,volume\n" + "".join(lines), calendar="XNYS")


def test_local_clocks_labelled_as_utc_are_refused(read):
    bars = true_bars("XNYS", MONDAYS[0], 15)
    text = text_of([spelt(start, "local", "America/New_York") + "Z" for start, _ in bars])
    with pytest.raises(InputError, match="say UTC"):
        read(text, calendar="XNYS")
    assert read(text, calendar="XNYS", tz="UTC")["time"][0] == utc(2024, 2, 5, 9, 30)


@pytest.mark.parametrize(
    ("name", "clock"), [("time", "{}:59.999"), ("time", "{}:59"), ("close_time", "{}:00")]
)
def test_ends_that_need_no_calendar(read, name, clock):
    first = 31 if name == "close_time" else 30
    stamps = [f"2024-02-05 14:{clock.format(first + n)}Z" for n in range(6)]
    assert read(text_of(stamps).replace("time", name))["time"][0] == utc(2024, 2, 5, 14, 30)


@pytest.mark.parametrize("saturday", [[], [8]])
def test_sunday_evenings_without_a_calendar_are_asked_about(read, saturday):
    text = text_of([f"2024-06-0{day}T21:00:00Z" for day in (*range(2, 7), *saturday)])
    with pytest.raises(InputError, match="`calendar="):
        read(text)
    assert read(text, stamped="start")["time"][0] == date(2024, 6, 3)


def test_two_weeks_of_dates_cut_from_utc_stamps_are_asked_about(read):
    early = daily(5, date(2024, 6, 2)) + daily(5, date(2024, 6, 9))
    with pytest.raises(InputError, match="a day later"):
        read(HEADER + early, calendar="XTKS")
    assert read(HEADER + early, calendar="XTKS", stamped="start")["time"][0] == date(2024, 6, 3)
    assert read(HEADER + early, calendar="XTKS", stamped="end")["time"][0] == date(2024, 6, 2)
    with_saturday = daily(6, date(2024, 2, 26))
    assert read(HEADER + with_saturday, calendar="NSE")["time"][-1] == date(2024, 3, 2)


@pytest.mark.parametrize(
    ("first", "step", "stored"),
    [
        (utc(2024, 6, 3, 16), 1, date(2024, 6, 4)),
        (utc(2024, 6, 3, 5), 1, date(2024, 6, 4)),
        (utc(2024, 6, 6), 7, date(2024, 6, 10)),
    ],
)
def test_odd_days_and_weeks_go_where_they_end(read, first, step, stored):
    text = text_of([int((first + timedelta(step * n)).timestamp()) for n in range(8)])
    with pytest.raises(InputError, match="`stamped="):
        read(text, calendar="24/7")
    assert read(text, calendar="24/7", stamped="start")["time"][0] == stored


@pytest.mark.parametrize(
    ("calendar", "first", "stored"),
    [
        ("XSAU", date(2024, 5, 5), date(2024, 5, 5)),
        ("XSAU", date(2024, 5, 9), date(2024, 5, 5)),
        ("XNYS", date(2024, 5, 10), date(2024, 5, 6)),
    ],
)
def test_weeks_are_the_markets_own(read, calendar, first, stored):
    assert read(HEADER + daily(3, first, 7), calendar=calendar)["time"][0] == stored


def test_a_vendors_rows_lose_their_markers():
    days = [date(2024, 6, day) for day in (3, 4, 5)]
    rows = pl.DataFrame({"time": days, "close": [5.0, 0.0, 6.0], "volume": [-1.0, 0.0, 2.0]})
    found = vet(rows, Shape.bars(DAY), "XNYS", "vendor KO")
    assert (found.rows.rows(), found.skipped) == ([(days[0], 5, None), (days[2], 6, 2)], 1)
    times = [utc(2024, 6, 3, 14, 0, second) for second in (9, 9, 5, 3, 1)]
    ticks = pl.DataFrame({"time": times, "price": [5.0, 4, 3, 2, 1], "size": [1.0, -2, 1, 1, 1]})
    found = vet(ticks.cast({"time": TICKS.time_type}), TICKS, None, "vendor KO")
    assert found.rows.select("price", "size").rows()[-2:] == [(4, 2), (5, 1)]


def test_a_vendors_stamps_are_refused_if_another_reading_fits():
    starts, ends = zip(*true_bars("XNYS", MONDAYS[0], 1), strict=True)
    rows = pl.DataFrame({"time": starts, "close": 1.0})
    assert vet(rows, Shape.bars(MINUTE), "XNYS", "vendor KO").rows.equals(rows)
    late_open = rows.with_columns(time=pl.Series(ends)).head(390)
    assert vet(late_open, Shape.bars(MINUTE), "XNYS", "vendor KO").rows.equals(late_open)
    with pytest.raises(InputError, match=r"vendor KO.*ends of bars"):
        vet(rows.with_columns(time=pl.Series(ends)), Shape.bars(MINUTE), "XNYS", "vendor KO")


def around_the_spring_change(market, minutes, weeks=range(8)):
    """Weeks of winter, of summer time in America alone, and of summer time in Europe too."""
    mondays = (date(2024, 2, 26) + timedelta(weeks=week) for week in weeks)
    bars = (bar for monday in mondays for bar in true_bars(market, monday, minutes))
    return [start for start, _ in bars if start.date() != date(2024, 3, 29) or market == "FX"]


def on_clock(starts, zone, hours):
    return text_of([spelt(start + timedelta(hours=hours), zone, "") for start in starts])


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize(
    ("market", "zone", "hours", "right", "wrong"),
    [
        ("XNYS", "UTC", -5, "-05:00", None),
        ("XNYS", "UTC", -5, "-05:00", "America/New_York"),
        ("FX", "UTC", -5, "-05:00", None),
        ("FX", "UTC", 2, "+02:00", "Europe/Athens"),
        ("FX", "America/New_York", 0, "America/New_York", "-05:00"),
        ("FX", "broker", 7, "America/New_York+07:00", "Europe/Athens"),
        ("FX", "broker", 7, "America/New_York+07:00", "+02:00"),
    ],
)
def test_a_clock_with_another_summer_time_is_refused(
    read, market, zone, hours, right, wrong, minutes
):
    starts = around_the_spring_change(market, minutes)
    text = on_clock(starts, zone.replace("broker", "America/New_York"), hours)
    with pytest.raises(InputError, match=re.escape(f'`tz="{right}"`')):
        read(text, calendar=market, tz=wrong)
    assert read(text, calendar=market, tz=right)["time"].to_list() == starts


def test_summer_may_begin_in_a_later_chunk(read, tiny_blocks):
    starts = around_the_spring_change("XNYS", 60, range(1, 4))
    with pytest.raises(InputError, match="summer time"):
        read(on_clock(starts, "UTC", -5), calendar="XNYS")


def test_extended_hours_on_a_fixed_clock_are_told_by_their_volume(read):
    days = [date(2024, 3, day) for day in (5, 6, 7, 8, 11, 12)]
    bars = [(local("XNYS", day, at), at) for day in days for at in range(240, 1200, 30)]

    def text(zone):
        lines = (f"{spelt(t, zone, '')},1,{900 if 570 <= at <= 960 else 9}\n" for t, at in bars)
        return "time,close,volume\n" + "".join(lines)

    with pytest.raises(InputError, match="summer time"):
        read(text("Etc/GMT+5"), calendar="XNYS")
    assert read(text("America/New_York"), calendar="XNYS")["time"].to_list() == [t for t, _ in bars]


def test_weeks_stamped_with_their_closing_sunday_stay_in_them(read):
    rows = read(HEADER + daily(3, date(2024, 5, 12), 7), calendar="XNYS", stamped="end")
    assert rows["time"][0] == date(2024, 5, 6)

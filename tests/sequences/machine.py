"""Random steps, each taken on a store and on the plain model, which must then agree."""

import copy
import random
import shutil
from dataclasses import dataclass, field
from datetime import timedelta

import polars as pl
import pytest

import tickloft
from tests.sequences.model import DAYS, ODD_LOT, Company, at

TICKERS = ["A", "a", "NA", "B.C", "XYZ", "OLD"]
VALUES = ["open", "high", "low", "close", "volume"]
FORMATS = ["csv", "parquet", "arrow", "xlsx", "json", "h5"]
TABLE = f'[[rule]]\ncodes = ["{ODD_LOT}"]\neffect = "volume_only"\n'
ONE_DAY = timedelta(1)


@dataclass
class World:
    companies: list = field(default_factory=list)
    made: int = 0
    # Earlier writes: (verb, frame, options, company number, what the model held of it).
    writes: list = field(default_factory=list)
    history: list = field(default_factory=list)


class Machine:
    """A step that does not apply to the present world returns False."""

    def __init__(self, folder, world, seed):
        self.folder, self.world = folder, copy.deepcopy(world)
        self.chance = random.Random(seed)
        self.loft = tickloft.open(folder / "loft")
        self.files = folder / "files"

    def step(self):
        while True:
            name = self.chance.choices(list(STEPS), list(STEPS.values()))[0]
            name = name if self.world.companies else "found"
            shutil.rmtree(self.files, ignore_errors=True)
            self.files.mkdir(parents=True)
            company = self.chance.choice(self.world.companies or [None])
            if company and company.basis and name not in ON_ADJUSTED:
                name = "top_up"
            if getattr(self, name)(company) is not False:
                return

    def call(self, verb, *arguments, **options):
        shown = [each.rows() if isinstance(each, pl.DataFrame) else each for each in arguments]
        self.world.history.append(f"{verb} {shown} {options}")
        return getattr(self.loft, verb)(*arguments, **options)

    def some_days(self, company, most=5):
        first = self.chance.randrange(len(company.days))
        return company.days[first : first + self.chance.randint(1, most)]

    def free_ticker(self):
        """One that nobody has had."""
        used = {t for c in self.world.companies for t in (c.ticker, *dict(c.former))}
        return next((ticker for ticker in TICKERS if ticker not in used), None)

    def new_company(self, ticker, born=DAYS[0]):
        splits = {self.chance.choice(DAYS[1:]): self.chance.choice([2.0, 4.0, 0.5])}
        company = Company(self.world.made, ticker, splits, born=born)
        self.world.made += 1
        self.world.companies.append(company)
        return company

    def spelling(self, company):
        """How an input names the company on each day, and the options that say so."""
        if self.chance.random() < 0.3:
            return (lambda day: company.symbol), {"current_tickers": True}
        # By date, a ticker means its former holder up to that one's last day under it.
        for other in self.world.companies:
            held = [*other.former, *([(other.ticker, other.delisted)] if other.retired else [])]
            for ticker, last in held if other is not company else ():
                if any(company.ticker_on(d) == ticker and d <= last for d in company.days):
                    return (lambda day: company.symbol), {"current_tickers": True}
        return company.ticker_on, {}

    # Bars

    def quoted(self, company, days):
        """Bars as a vendor gives them, now and then with a small correction."""
        bars = {}
        for day in days:
            close = company.price(day) * self.chance.choice([1, 1, 1.0002])
            bars[day] = (close - 1, close + 2, close - 2, close, 100.0 + day.day)
        return bars

    def frame(self, bars, name_on, actions=None):
        rows = [(day, name_on(day), *bar) for day, bar in bars.items()]
        frame = pl.DataFrame(rows, ["time", "symbol", *VALUES], orient="row")
        for kind, none in (("split", 1.0), ("dividend", 0.0)) if actions is not None else ():
            frame = frame.with_columns(
                pl.Series(kind, [actions.get((d, kind), none) for d in bars])
            )
        return frame

    def true_actions(self, company, days):
        """Dividends are weeks apart, and none is near a split."""
        actions = {(day, "split"): split for day, split in company.splits.items()}
        actions |= {(DAYS[n], "dividend"): 0.25 + n / 8 + company.number / 64 for n in (3, 12)}
        return {key: amount for key, amount in actions.items() if key[0] in days}

    def take_actions(self, company, actions, *, with_bars):
        for key in actions.keys() - company.fixed_actions:
            # Writing a stored action again changes nothing, not even where it came from.
            if with_bars and key not in company.actions:
                company.with_bars.add(key)
            company.actions[key] = actions[key]

    def found(self, _):
        if (ticker := self.free_ticker()) is None:
            return False
        company = self.new_company(ticker)
        company.basis = self.chance.choice([None, None, None, "splits", "all", "all"])
        return (self.top_up if company.basis else self.write_bars)(company)

    def top_up(self, company):
        """A few downloads of adjusted bars. One that has an action rebases the stored ones."""
        if not company.basis or len(company.bars) == len(company.days):
            return False
        for _ in range(3):
            if len(company.bars) < len(company.days):
                self.write_download(company)

    def write_download(self, company):
        stored = len(company.bars)
        bars, actions = company.download(self.chance.choice(company.days[stored : stored + 5]))
        overlap = self.chance.choice([0, 1, 3])
        rows = dict(list(bars.items())[max(stored - overlap, 0) :])
        name_on, options = self.spelling(company)
        frame = self.frame(rows, name_on, actions)
        options |= {"interval": "1d", "calendar": "XNYS", "basis": company.basis}
        if stored and not overlap and not company.answered:
            with pytest.raises(tickloft.ConflictError) as asked:
                self.call("write_bars", frame, **options)
            self.call("write_bars", frame, **options, **asked.value.choices[1].options)
            company.answered = True
        else:
            self.call("write_bars", frame, **options)
        company.bars = bars
        if "current_tickers" not in options:
            self.remember("write_bars", frame, options, company, {}, {})

    def write_bars(self, company):
        bars = self.quoted(company, self.some_days(company, 8))
        actions = self.true_actions(company, bars) if self.chance.random() < 0.5 else None
        name_on, options = self.spelling(company)
        frame = self.frame(bars, name_on, actions)
        options |= {"interval": "1d", "calendar": "XNYS"}
        self.call("write_bars", frame, **options)
        company.bars |= {day: bar for day, bar in bars.items() if day not in company.fixed}
        self.take_actions(company, actions or {}, with_bars=True)
        self.remember("write_bars", frame, options, company, bars, actions or {})

    def replace_bars(self, company):
        bars = self.quoted(company, self.some_days(company, 8))
        actions = self.true_actions(company, bars) if self.chance.random() < 0.5 else None
        name_on, options = self.spelling(company)
        frame = self.frame(bars, name_on, actions)
        for number in range(min(2, len(frame))):
            part = frame.gather_every(2, number)
            (part.reverse() if number else part).write_parquet(self.files / f"{number}.parquet")
        options |= {"interval": "1d", "calendar": "XNYS", "replace": True}
        if company.bars and self.chance.random() < 0.3:
            (self.files / "2.csv").write_text("date,symbol,close\n2024-04-01,A,oops\n")
            with pytest.raises(tickloft.ImportFailedError) as failed:
                self.call("import_files", self.files, **options)
            assert failed.value.report.version is None
            return
        self.world.history.append(f"the files hold {frame.rows()}")
        report = self.call("import_files", self.files, **options)
        kept = {day for day in company.fixed if bars.get(day) == company.bars[day]}
        assert kept == company.fixed or any("fixes" in note for note in report.notes)
        company.bars, company.fixed = bars, kept
        self.forget_tick_writes()
        for key in company.with_bars - company.fixed_actions - set(actions or ()):
            del company.actions[key]
            company.with_bars.remove(key)
        self.take_actions(company, actions or {}, with_bars=True)

    def write_actions(self, company):
        if not (actions := self.true_actions(company, self.some_days(company, 8))):
            return False
        rows = [{"symbol": company.symbol, "ex_date": d, k: v} for (d, k), v in actions.items()]
        name_on, options = self.spelling(company)
        if options:
            return False
        frame = pl.DataFrame([row | {"symbol": name_on(row["ex_date"])} for row in rows])
        self.call("write_actions", frame)
        self.take_actions(company, actions, with_bars=False)
        self.remember("write_actions", frame, {}, company, {}, actions)

    def fix(self, company):
        if not company.bars:
            return False
        day = self.chance.choice(sorted(company.bars))
        if (day, "dividend") in company.actions:
            self.call("fix", company.symbol, day, dividend=1.5, note="by the filing")
            company.actions[day, "dividend"] = 1.5
            company.fixed_actions.add((day, "dividend"))
        else:
            first, high, *rest = company.bars[day]
            self.call("fix", company.symbol, day, high=high + 1, note="by the exchange")
            company.bars[day] = (first, high + 1, *rest)
            company.fixed.add(day)

    # Ticks

    def tape(self, company, day):
        """The day's true trades. Some share a stamp, and some fall outside the session."""
        chance = random.Random(f"{company.number} {day}")
        seconds = sorted([0, *chance.choices([-90, 1, 1, 59, 60, 400, 23_399, 23_700], k=7)])
        return [
            (
                at(day, second),
                company.price(day) + n / 8,
                float(chance.randint(1, 9)),
                ODD_LOT if second > 0 and n % 3 == 0 and second in seconds[:n] else "R",
            )
            for n, second in enumerate(seconds)
        ]

    def tick_frame(self, ticks, name_on, ids=False):
        """A day's prices rise by an eighth with each trade, so they can number the trades."""
        rows = [(instant, name_on(instant.date()), *rest) for instant, *rest in ticks]
        frame = pl.DataFrame(rows, ["time", "symbol", "price", "size", "conditions"], orient="row")
        number = (pl.col("price") * 8).cast(pl.Int64) + 2**60
        return frame.with_columns(trade_id=number) if ids else frame

    def write_ticks(self, company):
        """The next page of a day's tape, which may begin with rows that are stored.

        Every other company's trades have ids, and come in any order and batches.
        """
        begun = sorted({tick[0].date() for tick in company.ticks})
        day = self.chance.choice([*begun, *begun, self.chance.choice(company.days)])
        tape, stored = self.tape(company, day), [t for t in company.ticks if t[0].date() == day]
        ids = company.number % 2
        if stored == tape or not (ids or stored == tape[: len(stored)]):
            return False
        page = tape[self.chance.randint(0, len(stored)) : self.chance.randint(len(stored) + 1, 8)]
        if ids:
            opening = next(tick for tick in tape if tick[0] == at(day, 0))
            page = self.chance.choices(tape, k=self.chance.randint(1, 8)) + [opening] * (not stored)
        name_on, options = self.spelling(company)
        options |= {"calendar": "XNYS", "duplicates": "error" if ids else "first"}
        if self.chance.random() < 0.25:
            (self.folder / "table.toml").write_text(TABLE)
            options["conditions"], company.has_table = self.folder / "table.toml", True
        frame = self.tick_frame(page, name_on, ids)
        self.call("write_ticks", frame, **options)
        company.ticks = sorted({*company.ticks, *page})
        options.pop("conditions", None)
        self.remember("write_ticks", frame, options, company, {}, {}, page)

    def replace_ticks(self, company):
        """A day's tape, dealt into files stamp by stamp."""
        day = self.chance.choice([t[0].date() for t in company.ticks] or company.days)
        tape, (name_on, options) = self.tape(company, day), self.spelling(company)
        stamps = sorted({tick[0] for tick in tape})
        for number in range(min(count := self.chance.randint(1, 3), len(stamps))):
            part = [tick for tick in tape if tick[0] in stamps[number::count]]
            frame = self.tick_frame(part, name_on, company.number % 2)
            frame.write_parquet(self.files / f"{number}.parquet")
        self.world.history.append(f"{count} files hold {self.tick_frame(tape, name_on).rows()}")
        self.call("import_files", self.files, replace=True, calendar="XNYS", **options)
        others = [tick for tick in company.ticks if tick[0].date() != day]
        company.ticks = sorted(others + tape, key=lambda tick: tick[0])

    # Instruments

    def rename(self, company):
        since = max([company.born, *(last + ONE_DAY for _, last in company.former)])
        days = [day for day in company.days if day > since]
        if company.delisted or not days:
            return False
        on = self.chance.choice(days)
        dead = [c for c in self.world.companies if c.delisted and c.delisted < on and not c.retired]
        if (ticker := dead[0].ticker if dead else self.free_ticker()) is None:
            return False
        self.call("rename", company.symbol, ticker, on)
        if dead:
            dead[0].retired = True
        company.former.append((company.ticker, on - ONE_DAY))
        company.ticker = ticker

    def delist(self, company):
        ends = [company.born, *company.bars, *(tick[0].date() for tick in company.ticks)]
        ends += [day for day, _ in company.actions] + [last + ONE_DAY for _, last in company.former]
        if company.delisted:
            return False
        self.call("delist", company.symbol, max(ends))
        company.delisted = max(ends)

    def reuse(self, company):
        later = [day for day in DAYS if day > (company.delisted or DAYS[-1])]
        if company.retired or not later:
            return False
        self.call("reuse", company.symbol)
        company.retired = True
        return self.write_bars(self.new_company(company.ticker, later[0]))

    def relist(self, company):
        if not company.delisted or company.retired:
            return False
        self.call("relist", company.symbol)
        company.delisted = None

    def delete_minutes(self, company):
        """Built bars are derived from their ticks once they are gone, so no read changes."""
        if not company.ticks:
            return False
        day = self.chance.choice(company.ticks)[0].date()
        self.call("delete", company.symbol, day, day, interval="1m")
        self.forget_tick_writes()

    def forget_tick_writes(self):
        """Writing ticks again stores any of their bars that were removed, which is a change."""
        self.world.writes = [write for write in self.world.writes if write[0] != "write_ticks"]

    def delete(self, company):
        days = self.some_days(company, 3)
        what = self.chance.choice([None, "ticks", "actions"])
        self.call("delete", company.symbol, days[0], days[-1], interval=what)
        if what == "actions":
            company.actions = {k: v for k, v in company.actions.items() if k[0] not in days}
            company.with_bars &= company.actions.keys()
            company.fixed_actions &= company.actions.keys()
            return
        company.ticks = [tick for tick in company.ticks if tick[0].date() not in days]
        company.has_table &= bool(company.ticks)
        if what is None:
            company.bars = {day: bar for day, bar in company.bars.items() if day not in days}
            company.fixed &= company.bars.keys()

    # What must change nothing

    def remember(self, verb, frame, options, company, bars, actions, ticks=()):
        self.world.writes.append((verb, frame, options, company.number, bars, actions, ticks))

    def write_again(self, company):
        """An earlier input, under the tickers of its day, if the store still has all of it."""
        writes = [
            (verb, frame, options)
            for verb, frame, options, number, bars, actions, ticks in self.world.writes
            if number == company.number
            and bars.items() <= company.bars.items()
            and actions.items() <= company.actions.items()
            and set(ticks) <= set(company.ticks)
        ]
        if not writes:
            return False
        verb, frame, options = self.chance.choice(writes)
        assert self.call(verb, frame, **options).version is None

    def round_trip(self, company):
        interval = self.chance.choice(["1d", "1d", "1w", "5m", "ticks"])
        adjust = self.chance.choice(["none", "all"]) if interval in ("1d", "1w") else "none"
        symbols = self.chance.choice([None, company.symbol])
        path = self.files / f"out.{self.chance.choice(FORMATS)}"
        if not self.call("export", path, symbols, interval=interval, adjust=adjust)[path]:
            return False
        assert self.call("import_files", path).version is None
        if self.chance.random() < 0.3:
            other = tickloft.open(self.files / "other")
            other.import_files(path)
            shown = "1m" if interval == "ticks" else interval
            ours = self.loft.bars(symbols, interval=shown, adjust=adjust)
            assert rows_of(other.bars(interval=shown, adjust=adjust)) == rows_of(ours)

    def tidy(self, _):
        self.call(self.chance.choice(["compact", "prune"]))
        self.loft = tickloft.open(self.loft.path)

    def check(self):
        """The stored rows after each step, and one of the derived reads."""
        companies = self.world.companies
        self.compare(Company.daily)
        ticks = [(t[0], c.symbol, *t[1:3]) for c in companies for t in c.ticks]
        if ticks or self.chance.random() < 0.2:
            stored = self.loft.ticks().select("time", "symbol", "price", "size").rows()
            assert stored == sorted(ticks, key=lambda row: row[:2])
        return self.chance.choice(self.derived_reads(bool(ticks)))()

    def derived_reads(self, has_ticks):
        reads = [
            lambda: self.compare(Company.adjusted, adjust="all"),
            lambda: self.compare(Company.weekly, adjust="all", interval="1w"),
            lambda: self.compare(lambda company: company.minutes(1), interval="1m"),
            lambda: self.compare(lambda company: company.minutes(5), interval="5m"),
        ]
        return reads if has_ticks else reads[:2]

    def compare(self, bars_of, **options):
        expected = sorted(
            (stamp, company.symbol, *map(Near, bar))
            for company in self.world.companies
            for stamp, bar in bars_of(company).items()
        )
        assert rows_of(self.loft.bars(**options)) == expected, options


class Near(float):
    __hash__ = None

    def __eq__(self, other):
        return abs(self - other) <= 1e-9 * abs(other)


def rows_of(bars):
    return [
        (*row[:2], *map(Near, row[2:])) for row in bars.select("time", "symbol", *VALUES).rows()
    ]


# What may happen to a company whose bars are adjusted. Any other step becomes a top-up.
ON_ADJUSTED = {"found", "rename", "delist", "reuse", "relist", "write_again", "round_trip", "tidy"}
STEPS = {
    "found": 2,
    "write_bars": 3,
    "replace_bars": 2,
    "write_actions": 2,
    "fix": 2,
    "write_ticks": 5,
    "replace_ticks": 1,
    "rename": 3,
    "delist": 2,
    "reuse": 4,
    "relist": 1,
    "delete": 2,
    "delete_minutes": 1,
    "write_again": 5,
    "round_trip": 3,
    "tidy": 0.5,
}

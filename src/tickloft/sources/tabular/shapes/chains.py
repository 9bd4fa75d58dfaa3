"""Converts a table of option contracts, stamping each row when it became known."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from tickloft.errors import Answer, Call, InputError
from tickloft.market.calendars import Ints
from tickloft.market.contracts import (
    INDICES,
    RIGHTS,
    is_contract,
    parse_contracts,
    stamps_of_days,
    underlyings,
)
from tickloft.market.intervals import DAY, DAY_NS, Interval
from tickloft.market.schema import CONTRACT, GREEKS, OPTIONS, PRICES
from tickloft.sources.answers import header_key
from tickloft.sources.feed import LINE
from tickloft.sources.tabular.columns.cleaning import Fault, cell_cause, divided, remark
from tickloft.sources.tabular.columns.markers import (
    CANCELLED_OPTIONS,
    Values,
    are_cancelled,
    without_markers,
)
from tickloft.sources.tabular.columns.names import name_key, role_of
from tickloft.sources.tabular.columns.other_shapes import RIGHT, STRIKE
from tickloft.sources.tabular.columns.roles import listing
from tickloft.sources.tabular.columns.trades import spellings
from tickloft.sources.tabular.containers.filenames import symbol_in
from tickloft.sources.tabular.layouts.layout import PLAIN
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.plan import TablePlan
from tickloft.sources.tabular.shapes.chain_layouts import (
    CONTRACTS,
    LABELS,
    VALUES,
    chain_layout,
    newest_trade,
    one_contract_a_row,
)
from tickloft.sources.tabular.shapes.conversion import (
    UNWANTED,
    ShapeCleaner,
    ShapeConversion,
    find_roles,
    given_roles,
)
from tickloft.sources.tabular.table import UTC, WALL, RawTable, alike, cell, files_of, show
from tickloft.sources.tabular.text.numbers import read_numbers
from tickloft.sources.tabular.times.stamps import (
    Notation,
    as_dates,
    as_nanoseconds,
    read_stamps,
    settle_notation,
)
from tickloft.sources.tabular.times.zones import to_utc

_PREMIUMS = ("bid", "ask", *PRICES)
_NO_GREEKS = [0.0, -99.99, -999.0]  # markers, where all of a row's greeks are the same one
_BAR_LENGTHS = ("1m", "5m", "1h", "1d")  # those that are offered as answers
_DATABENTO_BARS = {32: "1s", 33: "1m", 34: "1h", 35: "1d"}  # by `rtype`
_HIGH_VOLATILITY = 3  # a chain whose middle `iv` is above 300% may well be in percent
# 202403, 2024-03, 03/2024, Mar 2024 or MAR24. As a stamp, a month would stand for its first day.
_MONTH = r"(?i)^\s*(20\d\d\W?(0[1-9]|1[0-2])|\d\d?\W\d{4}|\d{4}\W*[a-z]+|[a-z]+\W*(\d\d){1,2})\s*$"


class _ChainCleaner(ShapeCleaner):
    @cached_property
    def _expiries(self) -> Notation:
        """How expiries are written. Where they do not show their order, the other dates may."""
        table, name = self._table, cell(self._plan.roles["expiry"])
        try:
            return settle_notation(table, table.read({}, False), name, None, None)
        except InputError:
            if not (self._plan.notation.order or self._options.date_format):
                raise
        return self._plan.notation

    def _values(self, chunk: pl.DataFrame, faults: list[Fault]) -> dict[str, pl.Series]:
        roles = self._plan.roles
        values = {
            role: self._numbers(chunk, role, faults, price=role in _PREMIUMS)
            for role in VALUES
            if role in roles and not role.startswith("iv")
        }
        if "size" in roles:
            values["size"] = self._numbers(chunk, "size", faults)
        for role in roles.keys() & {"iv", "iv_percent"}:
            values["iv"] = self._volatilities(chunk, role, faults)
        contract = self._contract(chunk)
        # Exchanges list futures and shares among their options, with no right and no strike.
        others = contract["right"].is_null() & (contract["strike"] <= 0).fill_null(True)
        if "strike" not in roles or not self._table.file_names:
            others &= False
        if others.any():
            remark(self._feed, "rows that are no option's, such as those of futures, were skipped")
        # Beside a call, the cells of a put that is not listed are empty.
        unwanted = (
            others
            | pl.DataFrame(values)
            .select(pl.all_horizontal(pl.all().is_null()) & bool(self._table.separator))
            .to_series()
        )
        for name in ("expiry", "strike", "right"):
            written = chunk[cell(roles.get(name, roles.get("contract", 0)))]
            cause = cell_cause(f"the {name} of", written, "is unknown")
            if name in roles:
                cause = cell_cause(
                    name, written, "names no day" if name == "expiry" else "is unknown"
                )
            faults.append((contract[name].is_null() & ~unwanted, cause))
        for name, at in self._plan.extras.items() if "size" in roles else ():
            if marks := CANCELLED_OPTIONS.get(name_key(name)):
                unwanted |= are_cancelled(chunk[cell(at)], marks)
        self._roots = contract["root"]
        return contract | values | {UNWANTED: unwanted}

    def _contract(self, chunk: pl.DataFrame) -> dict[str, pl.Series]:
        """Root, expiry, strike and right: from their own columns and the contract's name."""
        roles = self._plan.roles
        parts = pl.DataFrame(schema=CONTRACT).clear(len(chunk)).to_dict()
        if "contract" in roles:
            parts = parse_contracts(chunk[cell(roles["contract"])]).to_dict()
        own = {}
        if "root" in roles:
            own["root"] = self._spelt(chunk[cell(roles["root"])]).cast(pl.String)
        if "expiry" in roles:
            own["expiry"] = self._expiry_days(chunk[cell(roles["expiry"])])
        if "strike" in roles:
            written = chunk[cell(roles["strike"])]
            if written.dtype == pl.Float32:  # widened, its 1.1 would name another contract
                written = written.cast(pl.String).cast(pl.Float64)
            strikes, _ = read_numbers(written, self._plan.mark)
            parts_of_one = chain_layout(self._table).strike_parts
            fixed = self._plan.divisor if self._table.layout.fixed_point else 1
            own["strike"] = divided(strikes, parts_of_one * fixed)
        if "right" in roles:
            own["right"] = self._words(chunk, "right", RIGHTS)
        for name, column in own.items():
            if name != "root" and self._name_prevails(chunk, name, column != parts[name]):
                parts[name] = parts[name].fill_null(column)
            else:
                parts[name] = column.fill_null(parts[name])
        return parts

    def _expiry_days(self, written: pl.Series) -> pl.Series:
        """Null where only a month is named."""
        distinct = written.unique().drop_nulls()
        months = distinct.filter(distinct.cast(pl.String).str.contains(_MONTH))
        if len(months) and self._options.date_format != "%y%m%d":
            if len(months) == len(distinct):
                return pl.Series(dtype=pl.Date).clear(len(written))
            written = pl.select(pl.when(~written.is_in(months.implode())).then(written)).to_series()
        return as_dates(read_stamps(written, self._expiries).wall)

    def _name_prevails(self, chunk: pl.DataFrame, part: str, differs: pl.Series) -> bool:
        """Of a column and a name that contradict each other, `columns=` must give the right one."""
        told, roles = self._options.columns or {}, self._plan.roles
        if part in told or not differs.any():
            return False
        if "contract" in told:
            return True
        row = chunk.filter(differs).row(0, named=True)
        name, value = (str(row[cell(roles[role])]) for role in ("contract", part))
        raise self._table.error(
            f"the contract {show(name)} does not have the {part} {show(value)} that is beside it",
            row[LINE],
            [
                Answer(text, {"columns": {**told, role: self._table.header[roles[role]]}})
                for role, text in [
                    ("contract", "The contracts' names are right"),
                    (part, f"The column of the {part} is right"),
                ]
            ],
        )

    def _volatilities(self, chunk: pl.DataFrame, role: str, faults: list[Fault]) -> pl.Series:
        column = chunk[cell(self._plan.roles[role])]
        if column.dtype != pl.String:
            return divided(self._numbers(chunk, role, faults), 1 if role == "iv" else 100)
        bare = column.str.strip_chars().str.strip_suffix("%")
        numbers = self._numbers(chunk.with_columns(bare), role, faults)
        in_percent = column.str.contains("%", literal=True).fill_null(False) | (role != "iv")
        return divided(numbers, 100).zip_with(in_percent, numbers)

    def _symbol(self, chunk: pl.DataFrame) -> pl.Series:
        if self._plan.symbols is None and "symbol" not in self._plan.roles:
            return underlyings(self._roots)
        symbols = super()._symbol(chunk).cast(pl.String)
        self._roots = self._roots.fill_null(symbols.str.strip_prefix("^"))  # ^ marks an index
        if self._plan.symbols or self._table.is_export or not self._table.file_names:
            return symbols
        if self._table.layout.name == "cboe":
            symbols = symbols.str.strip_prefix("^")
        return symbols.replace(INDICES)  # some vendors give a root as the underlying

    def _without_markers(self, chunk: pl.DataFrame, values: Values, symbol: pl.Series) -> Values:
        """Vendors write zero, or less, where there is no price, volatility or greek."""
        values = values | {"root": self._roots}
        if self._table.is_export:
            return values
        if "size" in values:  # as in any file of trades, a size may be signed by its side
            self.keeps_signs = self.keeps_signs or self._has_signs(chunk, values)
            prices = values.get("close", values["size"].clear(len(chunk)))
            trades = without_markers({"price": prices, "size": values["size"]}, "ticks")
            no_trade = trades["price"].is_null() & prices.is_not_null()
            values["size"] = trades["size"].set(no_trade, None)

        def any_above_zero(*names: str) -> pl.Expr:
            given = (pl.col(name) > 0 for name in names if name in values)
            return pl.any_horizontal(False, *given).fill_null(False)

        # A price of zero is real where the row has a size or a volume at it, and nothing higher.
        real_zero = {side: any_above_zero(f"{side}_size") for side in ("bid", "ask")}
        real_zero["ask"] &= ~any_above_zero("bid")
        traded = any_above_zero("volume", "size") & ~any_above_zero("bid", "ask", *PRICES)
        real_zero |= dict.fromkeys(PRICES, traded)
        kept = {n: (pl.col(n) > 0) | ((pl.col(n) == 0) & real) for n, real in real_zero.items()}
        kept |= {"iv": pl.col("iv") > 0, "underlying_price": pl.col("underlying_price") != 0}
        kept |= {n: pl.col(n) >= 0 for n in ("volume", "open_interest", "bid_size", "ask_size")}
        if greeks := [name for name in GREEKS if name in values]:
            lowest, highest = pl.min_horizontal(greeks), pl.max_horizontal(greeks)
            marked = (lowest == highest) & lowest.is_in(_NO_GREEKS)
            if len(greeks) == 1:  # far from the money, a delta may well round to zero
                marked &= (lowest != 0) | ~any_above_zero("iv")
            kept |= dict.fromkeys(greeks, ~marked)
        nulled = (pl.when(keep).then(name) for name, keep in kept.items() if name in values)
        return pl.DataFrame(values).with_columns(nulled).to_dict()


class ChainConversion(ShapeConversion):
    shape, cleaner = OPTIONS, _ChainCleaner

    def __init__(self, table: RawTable, options: ReadOptions) -> None:
        self._earlier = options.answers.of_series(header_key(table.header))
        # Brackets around a whole name are OptionsDX's, and not those of a unit.
        table = replace(table, header=[re.sub(r"^\s*\[(.*)]$", r"\1", n) for n in table.header])
        self._layout = chain_layout(table)
        table = one_contract_a_row(table, self._layout, day_given=bool(options.on))
        self._given = given_roles(table, options)
        super().__init__(table, options)

    def _make_plan(self, first: pl.DataFrame) -> TablePlan:
        roles = self._roles(first)
        numbers = [role for role in VALUES if role in roles]
        lacking = [name for name in ("expiry", "strike", "right") if name not in roles]
        if (lacking and "contract" not in roles) or not numbers:
            role = lacking[0] if numbers else "close"
            raise self.table.error(
                f"it holds an option chain, but none of {listing(self.table.header)} is known as "
                f"the {role}; name it",
                example=Call({"columns": {role: "NAME"}}),
            )
        self._require_meaning_of_vol(first)
        self._require_unit(roles, first)
        trades = [at for at, name in enumerate(self.table.header) if _is_last_trade(name)]
        days = filter(None, (newest_trade(first[cell(at)]) for at in trades))
        said = [Answer(f"It is of {day}, as its newest trade is", {"on": str(day)}) for day in days]
        roles = self._dated(self._with_stamps(roles, first), said)
        # Expiries often show whether the day comes first, where a single date cannot.
        if "expiry" in roles:
            with suppress(InputError):
                name = cell(roles["expiry"])
                order = settle_notation(self.table, [first], name, None, None).order
                self.table = replace(
                    self.table, layout=replace(self.table.layout, date_order=order)
                )
        return self._plan_of(roles, numbers + ["size"] * ("size" in roles), self._symbols(roles))

    def _roles(self, first: pl.DataFrame) -> dict[str, int]:
        # The stamp of a contract's last trade is not that of its row.
        header = ["" if _is_last_trade(name) else name for name in self.table.header]
        roles = dict(self._given)
        for at, key in enumerate(map(name_key, header)):
            column = first[cell(at)]
            if at in roles.values() or column.dtype.is_nested():
                continue
            text = str(column.first(ignore_nulls=True)) if column.count() else ""
            cells = column.unique().drop_nulls() if role_of(header[at]) == "symbol" else [text]
            if key == "contract" or any(is_contract(str(name)) for name in cells):
                if "contract" not in roles or key in CONTRACTS.split():
                    roles["contract"] = at
                header[at] = ""
            elif STRIKE.fullmatch(key):
                roles.setdefault("strike", at)
            elif RIGHT.fullmatch(key) or (
                key in ("type", "side", "cp", "kind", "class", "contracttype", "instrumenttype")
                and not RIGHTS.keys().isdisjoint(spellings(column).values())
            ):
                roles.setdefault("right", at)
            elif key == "markiv" and "underlyingindex" in map(name_key, header):  # Deribit's
                roles.setdefault("iv_percent", at)
            elif key == "underlying" and "." in text and text.replace(".", "").strip().isdigit():
                roles.setdefault("underlying_price", at)
        stated = roles.keys() & {"iv", "iv_percent"}
        names = {role: each for role, each in VALUES.items() if not (stated and role[:2] == "iv")}
        roles = find_roles(header, LABELS | names, roles)
        if {"iv", "iv_percent"} <= roles.keys():
            del roles["iv_percent"]
        if {"symbol", "strike"} <= roles.keys() and "symbol" not in self._given:
            symbol, strike = (first[cell(roles[role])][0] for role in ("symbol", "strike"))
            if _names_a_contract(str(symbol), str(strike)):  # in a spelling that is not known
                del roles["symbol"]
        if "close" in roles and roles.keys().isdisjoint(("bid", "ask", "open", "volume")):
            roles = find_roles(header, {"size": "size amount"}, roles)  # its rows are trades
        for at, key in enumerate(map(name_key, header)):
            if key == "size" and at not in roles.values():  # a trade's, beside its quote
                sizes, bad = read_numbers(first[cell(at)], ".")
                if sizes.count() and bad is None:  # OptionsDX's, such as 1 x 5, are the quote's
                    roles.setdefault("size", at)
        return roles

    def _require_meaning_of_vol(self, first: pl.DataFrame) -> None:
        """In a chain, "vol" may be short for volatility. Ask, unless it holds whole numbers."""
        for at, name in enumerate(self.table.header):
            unsaid = name_key(name) == "vol" and at not in self._given.values()
            if unsaid and (read_numbers(first[cell(at)], ".")[0] % 1 != 0).any():
                raise self.table.error(
                    f"{show(name)} may be the volume or the implied volatility",
                    choices=[
                        self._naming("It is the volume", volume=name),
                        self._naming("It is a volatility", iv=name),
                        self._naming("It is one in percent", iv_percent=name),
                    ],
                )

    def _naming(self, text: str, **roles: str) -> Answer:
        return Answer(text, {"columns": {**(self._options.columns or {}), **roles}})

    def _require_unit(self, roles: dict[str, int], first: pl.DataFrame) -> None:
        """Ask whether volatilities are in percent, if they look it and nothing says."""
        if "iv" not in roles or "iv" in self._given or self._layout.in_fractions:
            return
        name, column = self.table.header[roles["iv"]], first[cell(roles["iv"])]
        as_we_write = not self.table.file_names or self.table.header[2:6] == list(CONTRACT)
        if name == "iv" and as_we_write:
            return
        numbers, _ = read_numbers(column, self._options.decimal or ".")
        for _, part in files_of(first):
            given = numbers[part].filter(numbers[part] > 0)
            if 2 * (given > _HIGH_VOLATILITY).sum() > len(given):
                raise self.table.error(
                    f"{show(name)} holds volatilities such as {given.median():g}, which may be in "  # type: ignore[str-bytes-safe]
                    "percent",
                    choices=[
                        self._naming("They are in percent", iv_percent=name),
                        self._naming("They are fractions: 1 is 100%", iv=name),
                    ],
                )

    def _symbols(self, roles: dict[str, int]) -> list[str] | None:
        table = self.table
        if self._options.symbol:
            return [self._options.symbol] * len(table.names)
        if not roles.keys().isdisjoint(("symbol", "contract", "root")):
            return None
        # A file's name is as likely to say calls.csv as spy.csv, so it only suggests an answer.
        named = [symbol_in(name, PLAIN) for name in table.file_names[:1]]
        raise table.error(
            "no column says what these are options on",
            choices=[Answer(f"They are on {n}", {"symbol": n}) for n in named if n],
            example=Call({"symbol": "NAME"}),
        )

    def _settle(self, rows: pl.DataFrame) -> None:
        options, table = self._options, self.table
        self._bar_length: Interval | None = None  # None if each stamp is when its row was known
        if table.is_export:
            return
        self._reading.recall(rows, OPTIONS)
        said = {
            name: value for name in ("interval", "stamped") if (value := getattr(options, name))
        }
        stated = options.interval or table.layout.interval or self._length_in_rows(rows)
        is_bars = bool(table.file_names) and "open" in rows and "bid" not in rows
        if not (stated or _holds_days(rows)) and (is_bars or options.stamped):
            said = said if options.stamped == "end" else self._earlier_answer(rows)
            stated = said.get("interval")
        length = Interval.parse(stated) if stated and stated != OPTIONS.table else None
        if (
            options.interval
            and length != DAY
            and ((length and not length.intraday) or _holds_days(rows))
        ):
            raise table.error(f"its rows are days, and not `interval={stated!r}`")
        if length and not (length.intraday and said.get("stamped") == "end"):
            self._bar_length = length
        self._options = replace(options, before={**options.before, **said})

    def _length_in_rows(self, rows: pl.DataFrame) -> str | None:
        """The length of Databento's bars, which their record type gives."""
        assert self.plan
        if "rtype" not in (extras := list(self.plan.extras)):
            return None
        kinds = rows[f"_{extras.index('rtype')}"].cast(pl.Int64, strict=False)
        return alike(map(_DATABENTO_BARS.get, kinds.unique()))

    def _earlier_answer(self, rows: pl.DataFrame) -> dict[str, str]:
        """What was said of the stamps of earlier bars with this header, if these bear it out."""
        own = [self._earlier[each] for each in rows["symbol"].unique() if each in self._earlier]
        for earlier in own or self._earlier.values():
            said = {name: earlier[name] for name in ("interval", "stamped") if name in earlier}
            if said.get("stamped") == "end" and not self._options.stamped:
                return said
            if "interval" in said and self._may_last(rows, Interval.parse(said["interval"])):
                remark(self.feed, f"read as {said['interval']} bars, like earlier ones")
                return {"interval": said["interval"]}
        starts = [
            Answer(f"Each is the start of a bar of {length}", {"interval": length})
            for length in _BAR_LENGTHS
        ]
        raise self.table.error(
            "its rows are bars, which are known at their ends; what are its stamps?",
            choices=[*starts, Answer("Each is when its row was known", {"stamped": "end"})],
        )

    def _may_last(self, rows: pl.DataFrame, length: Interval) -> bool:
        """Vendors give bars of minutes and of days the same header, so each file must fit."""
        for _, part in files_of(rows):
            walls = as_nanoseconds(rows[WALL][part]).unique().sort()
            local = walls.cast(OPTIONS.time_type).dt.convert_time_zone("America/New_York")
            midnights = ((walls % DAY_NS == 0) | (local == local.dt.truncate("1d"))).all()
            steps = np.diff(walls.to_numpy())
            if length.intraday == midnights:
                return False
            if length.intraday and len(steps) and steps.min() != length.nanoseconds:
                return False
        return True

    def _shaped(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        length = self._bar_length
        if (length and not length.intraday) or _holds_days(rows):
            yield rows.with_columns(time=self._ends_of_days(rows))
        else:
            rows = self.timeline.with_instants(rows, OPTIONS, self._cleaner.reject)
            lasting = pl.duration(nanoseconds=length.nanoseconds if length else 0)
            yield rows.with_columns(pl.col("time") + lasting)

    def _days(self, rows: pl.DataFrame) -> Ints:
        """Each row's date. A clock in UTC, unless it shows midnight, is first made the market's."""
        walls = as_nanoseconds(rows[WALL])
        in_utc = walls.eq_missing(rows[UTC]) if UTC in rows else self._reading.epoch
        written: Ints = walls.to_numpy() // DAY_NS
        instants = ((walls % DAY_NS != 0) & in_utc).to_numpy()
        if not instants.any():
            return written
        local = walls.cast(OPTIONS.time_type).dt.convert_time_zone(self._reading.zone or "UTC")
        days = local.dt.date().cast(pl.Int64).to_numpy(writable=True)
        for calendar, at in self._reading.calendars(rows).items():
            if calendar:
                days[at] = calendar.days_of(walls.to_numpy()[at])
        return np.where(instants, days, written)

    def _ends_of_days(self, rows: pl.DataFrame) -> pl.Series:
        days = self._days(rows)
        last = pl.Series(stamps_of_days(days, None))
        zoned = to_utc(last, self._reading.zone or "UTC").fill_null(last)
        ends = np.minimum(last.to_numpy(), zoned.to_numpy())
        for calendar, at in self._reading.calendars(rows).items():
            if calendar:
                ends[at] = stamps_of_days(days[at], calendar)
        return pl.Series(ends).cast(OPTIONS.time_type)


def _is_last_trade(name: str) -> bool:
    return name_key(name).startswith(("lasttradedate", "lasttradetime"))


def _names_a_contract(symbol: str, strike: str) -> bool:
    """Whether a symbol has the strike beside a C or a P, as AAPL 210219C35 does."""
    whole = re.escape(strike.strip().partition(".")[0])
    return re.search(rf"\d[-_ ]?[CP]0*{whole}|\d.*{whole}(\.\d+)?[-_ ]?[CP]", symbol) is not None


def _holds_days(rows: pl.DataFrame) -> bool:
    """Whether the stamps are dates, which pandas and spreadsheets turn into midnights."""
    midnight = as_nanoseconds(rows[WALL]) % DAY_NS == 0
    return UTC not in rows and alike(bool(midnight[part].all()) for _, part in files_of(rows))

"""The life of a ticker: renames, delistings, relistings, and reuse by another company.

Each function stages its change and gives notes for the user. If it fails, the caller undoes it.

An instrument is retired when it gives up its ticker, and is then named like `ABC@2012-01-31`. Its
heir is the new instrument that takes the ticker over.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date, timedelta

import polars as pl

from tickloft.curate.joining import join_instruments
from tickloft.curate.own_tables import move_own_rows, with_later_own_rows
from tickloft.curate.small_tables import forget_coverage, keyed_tables
from tickloft.errors import ConflictError, UsageError
from tickloft.market.schema import INSTRUMENT
from tickloft.market.spans import LATEST
from tickloft.store.catalog import DATE_COLUMNS, SCHEMAS
from tickloft.store.lookups.days import stamps_after
from tickloft.store.lookups.instruments import retired_name
from tickloft.store.state import State
from tickloft.store.transaction import Transaction
from tickloft.write.identity.keys import free_key
from tickloft.write.identity.moving import forget_empty_series, move_rows
from tickloft.write.staging import STAMP

_ONE_DAY = timedelta(1)
_LONG_GAP = timedelta(35)  # more than lies between monthly bars
_KEY = pl.col("instrument")


def rename(
    pending: Transaction, old: str, new: str, on: date, answer: str | None = None
) -> list[str]:
    """The instrument that was `old` on the eve of `on` trades as `new` from then.

    A company that held `new` and was delisted before `on` gives the ticker up. Any other
    instrument stored as `new` is taken to be this one, and their rows are joined. `answer` is
    what the user said of their scales; see `rebase_pair`.
    """
    if not isinstance(new, str) or not new.strip():
        raise UsageError(f"the new symbol must be text that is not empty, not {new!r}")
    if new == old:
        raise UsageError(f"{old} has that name already")
    instruments, eve = pending.state.instruments, on - _ONE_DAY
    key = instruments.holder(old, eve) or instruments.key(old)
    other = instruments.holder(new, on)
    if other == key:
        return []
    if old not in (instruments.symbol_of(key), instruments.retired.get(key)):
        now = instruments.symbol_of(key)
        raise ConflictError(f"the {old} of {eve} was renamed already: it is now {now}")
    notes = []
    if other and (ended := _delisted(pending.state, other)) and ended < on:
        notes += hand_over(pending, {other: ended}, successors=False, vacant_until=eve)
        other = pending.state.instruments.holder(new, on)
    if key not in instruments.retired:
        if _resumes_much_later(pending.state, key, on):
            hand_over(pending, {key: eve})
            notes.append(f"The rows of {old} from long after {on} stay, as a new instrument.")
        _remember_former(pending, [(old, eve, key)])
    if other:
        ended = _delisted(pending.state, other)
        if ended and with_rows_around(pending.state, {key: ended})[1]:
            raise ConflictError(
                f"cannot join {old} and {new}: {old} has rows after {ended}, when {new} was "
                f"delisted; relist {new}, or delist {old} on its last day"
            )
        join_instruments(pending, key, other, on, answer)
        notes.append(f"The rows stored as {old} and as {new} are now one history.")
    else:
        # Vendors list a ticker that was renamed as delisted.
        ended = _delisted(pending.state, key)
        _update(pending, key, symbol=new, delisted=ended if ended and ended >= on else None)
        forget_coverage(pending, [(key, on, date.max)])
    return notes


def delist(pending: Transaction, days: Mapping[str, date]) -> list[str]:
    """Record the last day of each key. Rows stored after it go to a new instrument."""
    state, instruments = pending.state, pending.state.instruments
    not_retired = {key: day for key, day in days.items() if key not in instruments.retired}
    _, has_later_rows = with_rows_around(state, days)
    for key in sorted(days.keys() - not_retired.keys()):
        if key in has_later_rows:
            raise ConflictError(
                f"{instruments.symbol_of(key)} has rows after {days[key]}; delete them first, "
                "or relist it and delist it anew"
            )
        _correct_last_day(pending, key, days[key])
    # An instrument whose listing date is after that day is the ticker's later holder.
    listed = dict(instruments.frame.select("instrument", "listed").drop_nulls().rows())
    passed = {
        k: day for k, day in not_retired.items() if k in has_later_rows or listed.get(k, day) > day
    }
    notes = hand_over(pending, passed)
    rows = pl.DataFrame(
        [*not_retired.items()], {"instrument": pl.String, "delisted": pl.Date}, orient="row"
    )
    pending.upsert("instruments", rows, ["instrument"])
    return notes


def relist(pending: Transaction, symbol: str) -> list[str]:
    """Take back a delisting. A successor under the same ticker turns out to be the same company."""
    instruments = pending.state.instruments
    key = instruments.key(symbol)
    if key not in instruments.retired:
        _update(pending, key, delisted=None)
        return []
    ended, ticker = _delisted(pending.state, key), instruments.retired[key]
    assert ended
    notes = rename(pending, symbol, ticker, ended + _ONE_DAY)
    former = pending.state.frame("former_tickers")
    stale = (pl.lit(key) == _KEY) & (pl.col("until") == ended)
    pending.put("former_tickers", former.filter(~stale))
    return notes


def reuse(pending: Transaction, symbol: str) -> list[str]:
    """Start a new instrument under the ticker of a delisted one."""
    instruments = pending.state.instruments
    key = instruments.key(symbol)
    ended = _delisted(pending.state, key)
    if key in instruments.retired:
        raise UsageError(f"{symbol} has given up its ticker already")
    if ended is None:
        raise UsageError(f"{symbol} is not delisted; delist it on its last day first")
    return hand_over(pending, {key: ended})


def retire(pending: Transaction, symbol: str, last_day: date) -> list[str]:
    """Delist a symbol and free its ticker, so that the next write starts a new instrument."""
    return hand_over(pending, {pending.state.instruments.key(symbol): last_day}, successors=False)


def hand_over(
    pending: Transaction,
    days: Mapping[str, date],
    *,
    successors: bool = True,
    vacant_until: date | None = None,
) -> list[str]:
    """Retire each key after its day, and start a new instrument under its ticker.

    The new one takes what is stored after that day. Without `successors`, it is started only
    where there is something to take. Own tables' rows up to `vacant_until`, such as a last
    report, stay with the retired one, since nobody else had the ticker then.
    """
    if not days:
        return []
    state, instruments = pending.state, pending.state.instruments
    has_later_rows, heirs = with_rows_around(state, days)[1], dict[str, str]()
    own_days = dict.fromkeys(days, vacant_until) if vacant_until else days
    has_later_rows |= with_later_own_rows(state, own_days)
    taken = {*instruments.renamed, *instruments.key_of}
    ended, started, former, notes = [], [], [], []
    for row in instruments.frame.filter(_KEY.is_in(list(days))).iter_rows(named=True):
        key, ticker, day = row["instrument"], row["symbol"], days[row["instrument"]]
        name = _retired_name(state, key, ticker, day)
        # If the stored listing dates lie after the last day, all the stored facts are taken to
        # describe the later company.
        later = max(row["listed"] or day, row["delisted"] or day) > day
        bare = {"calendar": row["calendar"] if key in has_later_rows else None}
        ended.append(
            {**(bare if later else row), "instrument": key, "symbol": name, "delisted": day}
        )
        former.append((ticker, day, key))
        notes.append(f"The {ticker} that ended on {day} is now {name}.")
        if successors or key in has_later_rows:
            heirs[key] = free_key(ticker, taken)
            taken.add(heirs[key])
            listed = row["listed"] if (row["listed"] or day) > day else None
            heir = {**row, "listed": listed} if later else bare
            started.append({"delisted": None, **heir, "instrument": heirs[key], "symbol": ticker})
    if heirs:
        move_own_rows(pending, heirs, own_days)
    _move_later_rows(pending, days, heirs)
    rows = pl.DataFrame([*ended, *started], SCHEMAS["instruments"])
    pending.upsert("instruments", rows, ["instrument"])
    _remember_former(pending, former)
    return notes


def _move_later_rows(pending: Transaction, days: Mapping[str, date], heirs: dict[str, str]) -> None:
    """Give each heir all that is stored under its predecessor's key after the last day."""
    forget_coverage(pending, [(key, day + _ONE_DAY, date.max) for key, day in days.items()])
    if not heirs:
        return
    state, keys = pending.state, pl.Series(list(heirs))
    last_days, inherited = pl.Series([days[key] for key in heirs]), _KEY.replace(heirs)
    for shape in state.shapes:
        cuts = stamps_after(state.instruments, keys, last_days, shape)
        moves = [(key, cut, LATEST, heirs[key]) for key, cut in zip(keys, cuts, strict=True)]
        moved = move_rows(pending, shape, moves)[INSTRUMENT].to_list()
        series = state.series(shape).filter(_KEY.is_in(moved)).with_columns(inherited)
        pending.upsert("series", series, ["instrument", "stored_in"])
        forget_empty_series(pending, shape, moved)
    last_day = _KEY.replace_strict(keys, last_days, default=None)
    for name in keyed_tables(pending):
        rows = pending.state.frame(name)
        if name == "former_tickers":  # one that was in use until the delisting is the heir's too
            later = pl.col("until") >= last_day
        elif column := next((column for column in DATE_COLUMNS if column in rows.columns), None):
            later = pl.col(column).cast(pl.Date) > last_day
        else:
            continue
        pending.put(name, rows.with_columns(pl.when(later).then(inherited).otherwise(_KEY)))


def with_rows_around(state: State, days: Mapping[str, date]) -> tuple[set[str], set[str]]:
    """The keys that have rows up to their day, and those that have rows after it."""
    keys, earlier, later = sorted(days), set[str](), set[str]()
    for shape in state.shapes if keys else ():
        ends = state.extents(shape, keys)
        last_days = pl.Series([days[key] for key in ends["instrument"]], dtype=pl.Date)
        cuts = stamps_after(state.instruments, ends["instrument"], last_days, shape)
        earlier.update(ends.filter(ends["first"] < cuts)["instrument"])
        later.update(ends.filter(ends["last"] >= cuts)["instrument"])
    return earlier, later


def _resumes_much_later(state: State, key: str, on: date) -> bool:
    """Whether a key's rows stop before `on`, and resume only long after it.

    The later rows are then probably another company's.
    """
    before = soon = late = False
    for shape in state.shapes:
        table, days = state.table(shape.table), pl.Series([on - _ONE_DAY, on + _LONG_GAP])
        first, stop = stamps_after(state.instruments, pl.Series([key, key]), days, shape)
        rows = table.scan(keys=[key]).select(
            before=STAMP.lt(first).any(),
            soon=STAMP.is_between(first, stop, "left").any(),
            late=STAMP.ge(stop).any(),
        )
        found = table.collect(rows).row(0)
        before, soon, late = before or found[0], soon or found[1], late or found[2]
    return before and late and not soon


def _correct_last_day(pending: Transaction, key: str, day: date) -> None:
    """Correct the last day of an instrument that has given up its ticker."""
    instruments, was = pending.state.instruments, _delisted(pending.state, key)
    name = _retired_name(pending.state, key, instruments.retired[key], day)
    last = (pl.lit(key) == _KEY) & (pl.col("until") == was)
    until = pl.when(last).then(day).otherwise("until")
    pending.put("former_tickers", instruments.former.with_columns(until=until))
    _update(pending, key, symbol=name, delisted=day)


def _retired_name(state: State, key: str, ticker: str, day: date) -> str:
    if state.instruments.key_of.get(name := retired_name(ticker, day), key) != key:
        raise ConflictError(f"the store has a symbol {name} already; rename or delete it")
    return name


def _delisted(state: State, key: str) -> date | None:
    ended: date | None = state.frame("instruments").filter(pl.lit(key) == _KEY)["delisted"].item()
    return ended


def _update(pending: Transaction, key: str, **facts: object) -> None:
    pending.upsert("instruments", pl.DataFrame([{"instrument": key, **facts}]), ["instrument"])


def _remember_former(pending: Transaction, rows: list[tuple[str, date, str]]) -> None:
    former = pl.DataFrame(rows, SCHEMAS["former_tickers"], orient="row")
    pending.upsert("former_tickers", former, ["symbol", "until"])

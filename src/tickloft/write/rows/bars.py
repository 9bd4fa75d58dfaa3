"""Upserting bars by key."""

from __future__ import annotations

from dataclasses import dataclass, field

import polars as pl

from tickloft.errors import Answer, ConflictError, InputError
from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import by_symbol, run_starts, stamps
from tickloft.kernels.threads import Mapper
from tickloft.market.actions import SMALL_SPLITS
from tickloft.market.likeness import differ
from tickloft.market.schema import ORIGIN, PRICES, WRITE, Origin, Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.sources.feed import LINE, SOURCE
from tickloft.store.lookups.early_bars import is_early
from tickloft.store.state import State
from tickloft.store.tables import FILE, ROW
from tickloft.write.adjusted.written_back import written_back
from tickloft.write.identity.checks import REPLACE
from tickloft.write.rows.spool import IncomingRows, in_slabs
from tickloft.write.staging import (
    ROW_KEY,
    STAMP,
    ColumnMapping,
    Staged,
    Write,
    as_text,
    extent,
    plan_windows,
    stored_keys,
    within,
)

OLDER = "_older"  # marks incoming rows of an older download than the stored one
_ROUNDING = 2e-4  # an older bar that differs by more than this is mentioned in the report
_FEW_LABELS = 20
# Fewer shared closes than `_SHARED_CLOSES` may all be corrections, unless they are `_FAR_OFF`
# times off, or their whole bars have moved as at a split.
_SHARED_CLOSES, _FAR_OFF = 5, 50
_FROM_TICKS = [Origin.TICKS, Origin.DISCARDED_TICKS]


def _old(column: str) -> pl.Expr:
    return pl.col(f"_old{column}")


def _is_measure(column: pl.Series) -> bool:
    """Whether a column is a measurement, and so cannot be a label that tells two bars apart."""
    if column.name.startswith("adj_") or column.name in ("vwap", "trades"):
        return True
    return column.dtype.is_float() and bool((column != column.floor()).any())


@dataclass
class BarUpsert:
    """Stages one set of bars. No two of its inputs may overlap within a symbol."""

    state: State
    shape: Shape
    rows: IncomingRows
    write: Write
    origin: Origin = Origin.SUPPLIED
    # Sorted keys whose series these bars replace.
    replacing: list[str] = field(default_factory=list)
    # Spans whose ticks were replaced. Bars that were built there go, unless `rows` has them again.
    rebuilt: pl.DataFrame | None = None
    # Keys whose shared bars have proved a ratio. Rescaling magnifies their rounding.
    rescaled: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.table = self.state.table(self.shape.table)
        self.columns = ColumnMapping(self.table, self.shape, self.rows.schema)
        self._spans = self.rows.spans if self.rebuilt is None else self.rebuilt
        self._closes: list[pl.DataFrame] = []
        self._first_shared: list[pl.DataFrame] = []
        self.written_back: dict[int, Exception] = {}  # by SOURCE

    def stage(self, mapper: Mapper = map) -> Staged:
        low, high = (EARLIEST, LATEST) if self.replacing else extent(self._spans)
        self._keys = stored_keys(self.table, self._spans, low, high)
        staged = Staged(extras={self.shape.table: self.columns.extras})
        windows = plan_windows(self.table, self.rows, self._keys, low, high)
        for part in mapper(self._window, in_slabs(self.rows, self.table, windows)):
            staged.extend(part)
        self._check_identity(staged)
        return staged

    def shared_closes(self) -> pl.DataFrame:
        """After staging: by SOURCE and symbol, how shared bars compare with stored ones."""
        counts = dict.fromkeys(["shared", "differ", "far", "lots"], pl.UInt32)
        schema = {SOURCE: pl.UInt32, "symbol": pl.String, **counts}
        closes = pl.concat([pl.DataFrame(schema=schema), *self._closes])
        return closes.group_by(SOURCE, "symbol").sum().sort(SOURCE, "symbol")

    def _window(self, part: tuple[IncomingRows, tuple[int, int]]) -> Staged:
        staged, (rows, window) = Staged(), part
        incoming = self.columns.conform(rows.take(*window))
        if self.origin not in _FROM_TICKS:
            incoming = self._without_repeats(incoming, staged)
        incoming = incoming.with_columns(
            self.write.ids, pl.lit(self.origin, pl.Int32).alias(ORIGIN)
        )
        written = incoming.select(*ROW_KEY, *self.columns.given, WRITE, ORIGIN)
        if self.table.overlapping(*window, self._keys):
            stored = self.table.collect(self.table.scan(*window, self._keys, located=True))
            if len(stored):
                written = self._merge(as_text(incoming), stored, staged)
        staged.stored, staged.already_there = len(written), len(incoming) - len(written)
        staged.edit(self.shape.table).add(self.table, written)
        keys = written["symbol"][as_rows(run_starts(written["symbol"]))].cast(pl.String)
        staged.keys[self.shape.table] = [keys]
        return staged

    def _merge(self, incoming: pl.DataFrame, stored: pl.DataFrame, staged: Staged) -> pl.DataFrame:
        """The rows to write, having marked the stored rows that they supersede."""
        edit, given = staged.edit(self.shape.table), self.columns.given
        lacking = [n for n in self.table.schema if n not in (*ROW_KEY, *given) and n[0] != "_"]
        old = stored.with_columns(
            pl.lit(None, incoming.schema[name]).alias(name) for name in given if name not in stored
        ).rename(lambda name: name if name in (*ROW_KEY, FILE, ROW) else f"_old{name}")
        both = incoming.join(old, on=ROW_KEY, how="left", maintain_order="left")
        replaced = pl.col("symbol").is_in(self.replacing) if self.replacing else pl.lit(False)
        known = pl.col(FILE).is_not_null()
        if self.origin in _FROM_TICKS:
            wanted = self._rebuilt_wins(both, staged)
        else:
            wanted = self._supplied_wins(both, replaced, lacking)
            if OLDER in both.columns:
                wanted &= ~self._yields(both, staged)
            wanted &= ~self._was_under_way(both, staged)
            if self.origin == Origin.SUPPLIED and self.shape.table in self.state.version.early:
                # A bar that was written early is final if it comes again along with newer ones.
                newer = pl.col("time") < pl.col("time").filter(~known).max().over("symbol")
                early = is_early(self.state, self.shape.table) & (_old(ORIGIN) != Origin.FIXED)
                wanted |= (early & newer).fill_null(False)
        written = both.filter(~known | wanted)
        edit.drop(written.filter(known))
        if self.replacing:
            edit.drop(stored.filter(replaced).join(incoming, on=ROW_KEY, how="anti"))
        if self.rebuilt is not None:
            built = by_symbol(stored.filter(pl.col(ORIGIN).is_in(_FROM_TICKS)))
            edit.drop(within(built, self.rebuilt).join(incoming, on=ROW_KEY, how="anti"))
        same_close = pl.col("close").eq_missing(_old("close")) if "close" in given else pl.lit(True)
        inherits = ~replaced
        if self.origin == Origin.SUPPLIED and "close" in given:
            inherits &= ~_old(ORIGIN).is_in(_FROM_TICKS)
        inherited = [
            pl.when(inherits & (same_close if name.startswith("adj_") else True))
            .then(_old(name))
            .alias(name)
            for name in lacking
            if written[f"_old{name}"].count()
        ]
        return written.select(*ROW_KEY, *given, *inherited, WRITE, ORIGIN)

    def _supplied_wins(self, both: pl.DataFrame, replaced: pl.Expr, lacking: list[str]) -> pl.Expr:
        """Whether a supplied bar supersedes the stored one. Also records how the closes compare."""
        changed = (pl.col(name).ne_missing(_old(name)) for name in self.columns.given)
        differs = pl.any_horizontal(False, *changed)
        fixed = _old(ORIGIN) == Origin.FIXED
        if self.origin == Origin.FIXED:
            return differs | ~fixed
        if "close" in self.columns.given:
            times = pl.col("close") / _old("close")
            far = (times >= _FAR_OFF) | (times.is_between(0, 1 / _FAR_OFF, "right"))
            shared = both.filter(~replaced & ~fixed & times.is_not_null())
            adj_close = _old("adj_close") if "_oldadj_close" in both.columns else pl.lit(None)
            open_ratio = pl.col("open") / _old("open") if "open" in self.columns.given else times
            self._first_shared.append(
                shared.select(
                    SOURCE,
                    *ROW_KEY,
                    new="close",
                    old=_old("close"),
                    open_ratio=open_ratio,
                    adj_close=adj_close.cast(pl.Float64, strict=False),
                ).unique([SOURCE, "symbol"], keep="first")
            )
            self._closes.append(
                shared.group_by(SOURCE, "symbol").agg(
                    shared=pl.len(),
                    differ=differ(_old("close"), pl.col("close")).sum(),
                    far=((far | self._is_rescaled(times)) & times.is_finite()).sum(),
                    lots=self._in_other_lots().sum(),
                )
            )
        has_more = pl.any_horizontal(False, *(_old(name).is_not_null() for name in lacking))
        # A supplied bar takes a built one's place even where they agree, so that it outlasts the
        # ticks. It changes nothing only if it has all the built bar's values, as an export does.
        built = _old(ORIGIN).is_in(_FROM_TICKS) & ("close" in self.columns.given)
        return pl.when(replaced | built).then(differs | has_more).otherwise(differs & ~fixed)

    def _yields(self, both: pl.DataFrame, staged: Staged) -> pl.Expr:
        """Whether a bar is from an older download than the stored one, which therefore stays."""
        older = pl.col(OLDER).fill_null(False) & (_old(ORIGIN) == Origin.SUPPLIED)
        unlike = both.filter(older, differ(_old("close"), pl.col("close"), _ROUNDING))
        for key, time in unlike.unique("symbol", keep="first").select("symbol", "time").rows()[:1]:
            staged.notes.append(
                f"{self.state.instruments.symbol_of(key)}'s stored bar of {time} stays, since "
                "these rows are of an older download; to correct bars, use `fix` or `append=True`."
            )
        return older

    def _was_under_way(self, both: pl.DataFrame, staged: Staged) -> pl.Expr:
        """Whether a bar ends a download that was made during it. Asks where that may be so."""
        options, given = self.write.options, {*self.columns.given}
        is_told = options.append or options.replace or options.duplicates == "last"
        if is_told or options.synced or options.fix or not given >= {*PRICES, "volume"}:
            return pl.lit(False)
        is_part = pl.all_horizontal(
            pl.col("volume") < _old("volume"),
            pl.col("open") == _old("open"),
            pl.col("high") <= _old("high"),
            pl.col("low") >= _old("low"),
            pl.col("close") != _old("close"),
            _old(ORIGIN) == Origin.SUPPLIED,
            ~pl.col(OLDER).fill_null(False) if OLDER in both.columns else True,
        )
        if (parts := both.with_row_index().filter(is_part)).is_empty():
            return pl.lit(False)
        ends = self._spans.filter(pl.col("first") < pl.col("last"))
        ends = ends.select(SOURCE, "symbol", stamp="last")
        parts = parts.with_columns(stamp=STAMP.cast(pl.Int64)).join(ends, ends.columns, "semi")
        if options.duplicates == "error":
            for source, key, time in parts.select(SOURCE, *ROW_KEY).rows():
                staged.failures[source] = ConflictError(
                    f"{self.write.names[source]}: its last bar, of {time}, has less volume than "
                    f"{self.state.instruments.symbol_of(key)}'s stored one, as if it was "
                    "downloaded during that bar",
                    choices=[
                        Answer("It was, so keep the stored bar", {"duplicates": "first"}),
                        Answer("It corrects the stored bar", {"duplicates": "last"}),
                    ],
                )
        return pl.int_range(pl.len()).is_in(parts["index"].implode())

    def moved(self) -> pl.DataFrame:
        """After staging: SOURCE and symbol wherever the first shared close changed."""
        if not self._first_shared:
            return pl.DataFrame()
        return self._firsts().filter(pl.col("new") != pl.col("old")).select(SOURCE, "symbol")

    def _firsts(self) -> pl.DataFrame:
        return pl.concat(self._first_shared).sort("time").unique([SOURCE, "symbol"], keep="first")

    def _is_rescaled(self, times: pl.Expr) -> pl.Expr:
        """Whether a bar's high and low moved by its close's large ratio, as at a split."""
        if not {"high", "low"} <= set(self.columns.given):
            return pl.lit(False)
        alike = (~differ(times, pl.col(name) / _old(name)) for name in ("high", "low"))
        has_range = differ(pl.col("high"), pl.col("low"))
        return pl.all_horizontal(~times.is_between(*SMALL_SPLITS), has_range, *alike)

    def _in_other_lots(self) -> pl.Expr:
        """Whether a bar's close is the stored one, and its volume a power of ten times as much."""
        if "volume" not in self.columns.given:
            return pl.lit(False)
        digits = (pl.col("volume") / _old("volume")).log10().abs()
        whole = (digits > 0.5) & ((digits - digits.round()).abs() < 0.005)
        return whole & ~differ(_old("close"), pl.col("close"))

    def _rebuilt_wins(self, both: pl.DataFrame, staged: Staged) -> pl.Expr:
        """Whether a bar built from ticks supersedes the stored one."""
        # Sums depend on where windows were cut, in their last digits.
        same = pl.all_horizontal(
            pl.col(name).eq_missing(_old(name))
            | pl.col(name).is_close(_old(name), rel_tol=1e-12).fill_null(False)
            for name in self.columns.given
        )
        discarded = _old(ORIGIN) == Origin.DISCARDED_TICKS
        if not self.write.options.replace:
            clashes = both.filter(discarded & ~same).unique(SOURCE, keep="first")
            for source, symbol, time in clashes.select(SOURCE, *ROW_KEY).rows():
                staged.failures[source] = ConflictError(
                    f"{self.write.names[source]}: would change {symbol}'s {self.shape.interval} "
                    f"bar of {time}, whose ticks were not kept; `replace=True` rebuilds it "
                    "from these ticks alone"
                )
        regains_ticks = discarded & (self.origin == Origin.TICKS)
        return _old(ORIGIN).is_in(_FROM_TICKS) & (~same | regains_ticks)

    def _without_repeats(self, rows: pl.DataFrame, staged: Staged) -> pl.DataFrame:
        times = stamps(rows)
        repeats = times[1:] == times[:-1]
        repeats[run_starts(rows["symbol"])[1:] - 1] = False
        if not repeats.any():
            return rows
        choice = self.write.options.duplicates
        if choice == "error":
            after = repeats.nonzero()[0] + 1
            self._report_repeats(rows, rows[after - 1], rows[after], staged)
        keep = pl.Series([True]).append(pl.Series(~repeats))
        staged.skipped += int(repeats.sum())
        return rows.filter(keep.shift(-1, fill_value=True) if choice == "last" else keep)

    def _report_repeats(
        self, rows: pl.DataFrame, earlier: pl.DataFrame, later: pl.DataFrame, staged: Staged
    ) -> None:
        differs = pl.DataFrame(
            [earlier[name].ne_missing(later[name]) for name in self.columns.given]
        )
        clashing = differs.select(pl.any_horizontal(pl.all())).to_series()
        firsts = later.with_row_index("_at").filter(clashing).unique(SOURCE, keep="first")
        for at, source, symbol, time in firsts.select("_at", SOURCE, *ROW_KEY).rows():
            # A label, such as a venue, has few values, and differs in every clashing pair.
            mine = clashing & (later[SOURCE] == source)
            labels = [
                name
                for name in self.columns.extras
                if differs[name].filter(mine).all() and not _is_measure(later[name].filter(mine))
            ]
            whole = rows.filter(pl.col(SOURCE) == source)
            few = min(_FEW_LABELS, max(len(whole) // 2, 2))
            labels = [name for name in labels if whole[name].n_unique() <= few]
            choices = []
            if labels:
                label = min(labels, key=lambda name: whole[name].n_unique())
                values = (str(side[label][at]).removesuffix(".0") for side in (earlier, later))
                choices = [
                    Answer(f"Keep only the rows whose {label} is {one}", {"where": {label: one}})
                    for one in values
                ]
            choices += [
                Answer(f"Keep only the {which} bar of each time", {"duplicates": which})
                for which in ("first", "last")
            ]
            staged.failures[source] = InputError(
                f"{self.write.names[source]}: lines {earlier[LINE][at]} and {later[LINE][at]} are "
                f"different bars for {symbol} at {time}",
                choices=choices,
            )

    def _check_identity(self, staged: Staged) -> None:
        """Fail the inputs whose shared bars look like another instrument's, or in other units."""
        if not self._closes:
            return
        shared = pl.col("shared")
        unlike = pl.when(shared >= _SHARED_CLOSES).then("differ").otherwise("far")
        strangers = self.shared_closes().filter(
            unlike * 2 > shared, ~pl.col("symbol").is_in(self.rescaled)
        )
        for source, key, total, different, *_ in strangers.rows():
            how, way = "by over 0.1%", ""
            if total < _SHARED_CLOSES:
                how, way = "as if rescaled", "; to correct a bar, use `fix`"
            staged.failures.setdefault(
                source,
                ConflictError(
                    f"{self.write.names[source]}: {different} of the {total} closes it shares with "
                    f"the stored {self.state.instruments.symbol_of(key)} differ {how}, so it looks "
                    "like another instrument or adjustment; give it another `symbol=`"
                    f"{way}",
                    choices=[REPLACE],
                ),
            )
        for source, key in written_back(self.state, self.shape, self._firsts()).rows():
            self.written_back[source] = ConflictError(
                f"{self.write.names[source]}: its prices are the stored "
                f"{self.state.instruments.symbol_of(key)}'s adjusted for later actions, which "
                'would then count twice; write them as `adjust="none"` reads them, give them '
                "another `symbol=`, or use `fix` to correct a bar"
            )
        staged.failures |= self.written_back
        in_lots = self.shared_closes().filter(shared >= _SHARED_CLOSES, pl.col("lots") * 2 > shared)
        for source, key in in_lots.select(SOURCE, "symbol").rows():
            staged.failures[source] = ConflictError(
                f"{self.write.names[source]}: its volumes are the stored "
                f"{self.state.instruments.symbol_of(key)}'s times a power of ten, as if one "
                "counted shares and the other lots; convert them",
                choices=[REPLACE],
            )

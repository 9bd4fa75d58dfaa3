"""CRSP's distributions, which repeat a day's row and may show both as money and in the factor."""

from __future__ import annotations

import polars as pl

from tickloft.sources.feed import SOURCE
from tickloft.sources.tabular.table import WALL
from tickloft.sources.tabular.times.stamps import as_dates

# Factors that count only new shares, where the factor for prices also counts spin-offs and rights.
SHARE_COUNTS = ("cfacshr", "dlycumfacshr")
_DAY = (SOURCE, "symbol", "ex_date")


class Distributions:
    """Collects payouts, and leaves one row for each security and day."""

    def __init__(self, extras: list[str], *, told: bool) -> None:
        """`told` says that the column of dividends is known to hold no merger's payment."""
        place = {name: pl.col(f"_{at}") for at, name in enumerate(extras)}
        nothing = pl.lit(None, pl.Float64)

        def column(*names: str) -> pl.Expr:
            found = next((place[name] for name in names if name in place), nothing)
            return found.cast(pl.Float64, strict=False)

        self._other, self._code = column("dlynonorddivamt"), column("distcd")
        self._security = column("permno")
        # A factor of -1 marks what holders got in exchange for their shares, as in a merger.
        self._is_final = column("facpr", "disfacpr").eq_missing(-1)
        total, price = column("ret", "dlyret"), column("retx", "dlyretx")
        self._yield = (total - price) / (1 + price)  # of the day's cash, on its close
        # The newer format lists ordinary dividends apart, and returns show them in any format.
        self._is_ordinary = pl.lit(told) | (self._yield > 1e-5) | (self._code // 1000 == 1)
        self._marks_mergers = not place.keys().isdisjoint(("facpr", "disfacpr"))
        self._applies = not place.keys().isdisjoint(("dlynonorddivamt", "distcd", "disexdt"))
        self._last: pl.DataFrame | None = None
        self.payouts: list[pl.DataFrame] = []

    def one_a_day(
        self, rows: pl.DataFrame, bad: pl.Series | None
    ) -> tuple[pl.DataFrame, pl.Series | None]:
        """The rows, each with its day's whole dividend, and which of them repeat the one before."""
        if rows.is_empty() or "close" not in rows or not (self._applies or "dividend" in rows):
            return rows, None
        paid = pl.col("dividend") if "dividend" in rows else pl.lit(None, pl.Float64)
        paid = pl.when(~self._is_final).then(paid)
        days = rows.with_columns(pl.col("symbol").cast(pl.String), ex_date=as_dates(rows[WALL]))
        good = pl.lit(True) if bad is None else ~bad
        # A code's first digit is 2 for a liquidation, 3 for a spin-off and 4 for rights.
        coded = self._code.is_between(2000, 4999).fill_null(False)
        unsure = ~self._is_ordinary.fill_null(False)
        as_much_as_a_share = (2 * paid > pl.col("close")).fill_null(True)
        doubts = {
            "may_be_spun": unsure & self._code.is_null(),
            "may_be_merger": unsure & as_much_as_a_share & (not self._marks_mergers),
        }
        for amount, code, special in ((paid, self._code, coded), (self._other, pl.lit(0.0), False)):
            listed = days.select(
                *_DAY,
                "close",
                amount=amount,
                code=code,
                special=special,
                earned=self._yield,
                **doubts,
            )
            self.payouts.append(listed.filter(pl.col("amount") > 0, good).drop_nulls(_DAY))
        keys = days.select(*_DAY, "close", security=self._security)
        before = pl.concat([keys.clear(1) if self._last is None else self._last, keys[:-1]])
        self._last = keys[-1:]
        same = (keys[name].eq_missing(before[name]) for name in keys.columns)
        repeats = pl.select(pl.all_horizontal(same)).to_series()
        if "dividend" in rows and repeats.any():
            day, first = (~pl.lit(repeats)).cum_sum(), pl.struct(paid, self._code.alias("code"))
            rows = rows.with_columns(paid.filter(first.is_first_distinct()).sum().over(day))
        return rows, repeats


def actions_of(moves: pl.DataFrame | None, payouts: list[pl.DataFrame]) -> pl.DataFrame:
    """Splits, dividends and other factors, with each distribution counted once.

    `moves` has the ratios by which the factors for `prices` and for `shares` fell on a day. A day
    is `in_doubt` if the file's columns do not tell whether its payout was a cash dividend.
    """
    if moves is None:
        moves = payouts[0].clear().select(*_DAY, prices="amount", shares="amount")
    numbers = dict.fromkeys(("close", "amount", "earned"), "prices")
    flags = dict.fromkeys(("special", "may_be_spun", "may_be_merger"), False)
    paid = pl.concat(payouts) if payouts else moves.clear().select(*_DAY, **numbers, **flags)
    paid = paid.group_by(paid.columns, maintain_order=True).len("listings")
    prices, shares, amount = pl.col("prices"), pl.col("shares"), pl.col("amount")
    beyond = (prices / shares.fill_null(1) - 1).round(5)
    # CRSP defines a spin-off's factor as its value over the ex-date's price, to five decimals.
    defined = (amount / pl.col("close") - beyond).abs() <= 1e-4 + beyond.abs() / 1000
    in_factor = ((beyond != 0) & (defined | pl.col("special"))).fill_null(False)
    days = (
        paid.join(moves, on=_DAY, how="full", coalesce=True, maintain_order="left_right")
        .group_by(_DAY, maintain_order=True)
        .agg(
            prices.first(),
            shares.first(),
            dividend=amount.filter(~in_factor).sum(),
            repeated=(amount * pl.col("listings")).filter(~in_factor).sum(),
            spun=in_factor.any(),
            in_doubt=(
                ~in_factor & (pl.col("may_be_merger") | (pl.col("may_be_spun") & (beyond != 0)))
            ).any(),
            cash=(pl.col("earned") * pl.col("close")).first(),
        )
    )
    split = shares.fill_null(pl.when("spun").then(1).otherwise(prices))
    factor = pl.when((prices / split).round(5) != 1).then(split / prices)
    # CRSP's formula for returns counts cash per share held before the day's factor. The file's own
    # returns show where it was paid per new share, or where two equal rows are two payments.
    cash, dividend = pl.col("cash"), pl.col("dividend") / prices.fill_null(1)
    for other in pl.col("dividend"), pl.col("repeated"):
        nearer = (cash - other).abs() < (cash - dividend).abs()
        dividend = pl.when(nearer).then(other).otherwise(dividend)
    return days.select(
        *_DAY, "in_doubt", dividend=dividend, split=split.round_sig_figs(6), factor=factor
    )

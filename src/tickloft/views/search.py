"""Finding instruments by what people type."""

from __future__ import annotations

import polars as pl

from tickloft.store.state import State, per_state

MARKET = pl.coalesce("exchange", "calendar").alias("market")
_SHOWN = ("symbol", "name", "market", "currency", "tags", "delisted")


def _folded(text: pl.Expr) -> pl.Expr:
    """Without case or accents, so that `societe` finds Société."""
    return text.str.normalize("NFKD").str.replace_all(r"\p{Mn}", "").str.to_lowercase()


@per_state
def _index(state: State) -> pl.DataFrame:
    words = pl.concat_str("symbol", "name", "isin", separator=" ", ignore_nulls=True)
    listed = state.instruments.frame.with_columns(MARKET).sort("symbol")
    return listed.select(*_SHOWN, ticker=_folded(pl.col("symbol")), text=_folded(" " + words))


def search(state: State, text: str, market: str | None, tag: str | None) -> pl.DataFrame:
    """The instruments whose symbol, name or ISIN holds every word, best first."""
    found = _index(state)
    words = pl.select(_folded(pl.lit(text))).item().split()
    tests = [pl.col("text").str.contains(word, literal=True) for word in words]
    if market:
        tests.append(pl.col("market") == pl.lit(market))
    if tag:
        tests.append(pl.col("tags").list.contains(pl.lit(tag)))
    if tests:
        found = found.filter(*tests)
    if words:
        typed, ticker = " ".join(words), pl.col("ticker")
        found = found.sort(
            pl.col("symbol") != pl.lit(text.strip()),
            ticker != pl.lit(typed),
            ~ticker.str.starts_with(typed),
            ~pl.col("text").str.contains(f" {typed}", literal=True),
            pl.col("delisted").is_not_null(),
            ticker.str.len_bytes(),
            maintain_order=True,
        )
    return found.select(_SHOWN)


def facets(state: State) -> dict[str, list[str]]:
    """The markets and tags that a search can be narrowed to."""
    listed = state.instruments.frame
    values = {"markets": MARKET, "tags": pl.col("tags").explode(empty_as_null=False)}
    return {
        name: listed.select(column.drop_nulls().unique().sort()).to_series().to_list()
        for name, column in values.items()
    }

"""What can be known of a vendor's files beyond what their columns say."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import time
from typing import Literal

from tickloft.market.schema import Basis
from tickloft.sources.tabular.options import Kind

Order = Literal["dmy", "mdy"]
# Changes to a table's cells that rewrites.py makes before the columns get their roles.
Rewrite = Literal[
    "lean", "lean forex days", "lean factors", "lean map", "ninjatrader ticks", "nautilus"
]


@dataclass(frozen=True, eq=False)
class Layout:
    """How one vendor's files are recognised, and the defaults with which they are read."""

    name: str

    # How a file is recognised. All the patterns that are given must fit.
    # Searched in the header: its names in lower case, each between commas.
    header: str | None = None
    # For files without a header, matches the kinds of a row's cells: Epoch, Number, Date,
    # Time of day, Stamp (date and time), Boolean, Word. `columns` then names them.
    cells: str | None = None
    columns: str = ""
    rows: str | None = None  # searched in the first and the last row of such a file
    stem: str | None = None  # matches the file's name less its suffixes
    path: str | None = None  # searched in the file's whole path, spelt with slashes

    # Finds `symbol`, `exchange` and the interval, `every`, in the stem, if they are there. A group
    # whose name ends in `suffix` extends the symbol.
    naming: str | None = None
    symbol_folder: str | None = None  # searched in the path; its group is the symbol
    suffix: str = ""  # extends every symbol that comes from a file's name
    series: str | None = None  # a column whose values other than EQ extend the symbol
    base_currency: str = ""  # of a table with a column of rates for each other currency
    exchange: str | None = None

    rewrite: Rewrite | None = None
    kind: Kind | None = None
    roles: Mapping[str, str] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()
    where: Mapping[str, str] = field(default_factory=dict)
    sides: Mapping[str, str | None] | None = None  # what its codes for the aggressor mean
    unnamed_last: str | None = None  # a column that rows have and the header may lack

    zone: str | None = None
    claimed_zone: str | None = None  # the vendor's word, which holds while rows fit the FX week
    calendar: str | None = None
    interval: str | None = None
    # Which end of a daily or longer bar its stamp marks. "start" holds for intraday bars too.
    stamped: Literal["start", "end"] | None = None
    stamped_at_end: str | None = None  # matches the intraday intervals that are stamped so
    auction_at: time | None = None  # the stamp of the bar that holds only the opening auction
    live_row: bool = False  # the latest day may follow its week or month, as a row of its own
    # These two count only where the values do not settle the matter.
    date_order: Order | None = None
    decimal: str | None = None

    basis: Basis | None = None
    intraday_basis: Basis | None = None  # where it differs from `basis`
    conditions: str | None = None
    vendor: str | None = None
    current_tickers: bool = False

    price_parts: int | None = None  # prices are always divided by this
    # Prices written as integers are divided by this. 0 means that their scale is unknown.
    fixed_point: int | None = None
    other_prices: str | None = None  # matches the columns without a role that are scaled too

    keeps_unpriced: bool = False  # whether to keep bars that count trades but have no price
    more_volume: str | None = None  # a column that is added to the volume
    midpoints: bool = False  # a negative close is the midpoint of a day without trades
    share_factor: str | None = None  # a column that falls by each split's ratio
    monthly_lots: int = 1  # how many shares a unit of monthly volume is
    lasting_id: str | None = None  # a column that names a security whatever its ticker is
    returns: tuple[str, ...] = ()  # columns of the day's return, which bear out a share factor


PLAIN = Layout("plain")

"""The kinds of data that a job can name, and the method of a vendor that gives each."""

from __future__ import annotations

from typing import NamedTuple

from tickloft.market.schema import TICKS
from tickloft.sources.vendors.base import Vendor


class Dataset(NamedTuple):
    method: str
    per_symbol: bool = True


DATASETS = {
    "bars": Dataset("fetch"),
    "ticks": Dataset("fetch"),
    "actions": Dataset("actions"),
    "profiles": Dataset("profile"),
    "quotes": Dataset("quotes"),
    "statements": Dataset("statements"),
    "changes": Dataset("renames"),
    "rates": Dataset("rates", per_symbol=False),
    "indexes": Dataset("directory", per_symbol=False),
    "commodities": Dataset("directory", per_symbol=False),
    "archives": Dataset("archive", per_symbol=False),
}


def offered_by(vendor: type[Vendor]) -> set[str]:
    offered = {name for name, dataset in DATASETS.items() if vendor.provides(dataset.method)}
    return offered if TICKS.table in vendor.offers else offered - {"ticks"}

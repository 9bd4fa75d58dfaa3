"""Where one instrument's series begin and end."""

from __future__ import annotations

from tickloft.market.schema import QUOTES, Shape
from tickloft.store.state import State

Extent = tuple[int, int]


def extents_of(state: State, symbol: str) -> dict[Shape, Extent]:
    """The first and last stamp of each series that bars can be made from."""
    instrument = state.instruments.key_of[symbol]
    found = {shape: state.extent(shape, instrument) for shape in state.shapes if shape != QUOTES}
    return {shape: (extent.first, extent.last) for shape, extent in found.items() if extent}

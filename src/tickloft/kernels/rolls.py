"""Which futures contract a continuous series holds on each session."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tickloft.kernels.order import Integers

if TYPE_CHECKING:
    from tickloft.kernels.adjust import Floats

NONE = -1
# A contract keeps its last volume or open interest over this many sessions without a bar, as on a
# half holiday.
_MISSED_SESSIONS = 3


def holdings(tradable: np.ndarray, measure: Floats | None, rank: int) -> Integers:
    """For each session, the contract held, or NONE.

    Both matrices have a row for each session and a column for each contract, in order of expiry.
    Without a `measure` such as volume, the nearest leads. Rank 1 is the leader among the contracts
    after that of rank 0, and so on.
    """
    sessions, contracts = tradable.shape
    standing = np.full(tradable.shape, -np.inf)  # each contract's measure, as of the session before
    if measure is not None:
        for back in range(1 + _MISSED_SESSIONS, 0, -1):
            earlier = measure[: max(sessions - back, 0)]
            np.copyto(standing[back:], earlier, where=~np.isnan(earlier))
    held = np.full(sessions, NONE)
    for level in range(rank + 1):
        if level:
            tradable = tradable & (np.arange(contracts) > held[:, None]) & (held != NONE)[:, None]
        held = _leaders(tradable, np.where(tradable, standing, -np.inf))
    return held


def _leaders(tradable: np.ndarray, standing: Floats) -> Integers:
    """For each session, the tradable contract that stands highest. It never rolls backwards."""
    held = np.full(len(tradable), NONE)
    session = contract = 0
    while session < len(held):
        open_now = tradable[session, contract:]
        if not open_now.any():
            session += 1
            continue
        leader = int(standing[session, contract:].argmax())
        contract += leader if open_now[leader] else int(open_now.argmax())
        stop = session + int(np.append(tradable[session:, contract], False).argmin())
        later = standing[session:stop, contract + 1 :].max(axis=1, initial=-np.inf)
        stop = session + int(np.append(later > standing[session:stop, contract], True).argmax())
        held[session:stop] = contract
        session = stop
    return held

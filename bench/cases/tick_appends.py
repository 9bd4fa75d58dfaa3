"""Appending a batch of a live feed to an empty day, and to one that holds millions of ticks."""

import itertools
from functools import partial

from bench.case import SEED, Case, Trial, dataset

SYMBOLS, BATCH, DAY_TICKS = 500, 5000, 3_000_000
OPEN_NS = 1_709_562_600 * 10**9  # 2024-03-04 in New York
SECOND = 10**9
FULL_SECONDS = 20_010  # so that the first batches fall in a minute that has begun
CALLS = 20


def feed(count, first_second, seconds):
    import numpy as np
    import polars as pl

    rng = np.random.default_rng([SEED, first_second])
    stamps = OPEN_NS + first_second * SECOND + np.sort(rng.integers(0, seconds * SECOND, count))
    names = pl.Series([f"S{number:03}" for number in range(SYMBOLS)])
    return pl.DataFrame(
        {
            "time": pl.Series(stamps).cast(pl.Datetime("ns", "UTC")),
            "symbol": names.gather(rng.integers(0, SYMBOLS, count)),
            "price": rng.integers(9_000, 11_000, count) / 100,
            "size": rng.integers(1, 900, count).astype(float),
        }
    )


@dataset(keep=False)
def recorded(data, folder, ticks):
    """A store that knows every symbol from the session before, and has `ticks` of this one."""
    import tickloft

    loft = tickloft.open(folder)
    loft.write_ticks(feed(BATCH, 0, 60).with_columns(_earlier()), calendar="XNYS")
    if ticks:
        loft.write_ticks(feed(int(ticks * data.scale), 0, FULL_SECONDS))


def _earlier():
    import polars as pl

    return pl.col("time") - pl.duration(days=3)


def trial(ticks, data):
    import tickloft
    from bench import engines

    loft = tickloft.open(engines.uncached_copy(recorded(data, ticks), data.empty()))
    # At the rate of the full day, a batch is 33 seconds of the feed.
    seconds, pending, written = itertools.count(FULL_SECONDS, 33), [], []

    def reset():
        pending.append(feed(BATCH, next(seconds), 33))
        written.append(pending[-1]["time"])

    def run(call):
        loft.write_ticks(pending.pop())
        return call

    return Trial(run, lambda call: loft.ticks(None, written[call][0], written[call][-1]), reset)


CASES = [
    Case(
        "tick-append",
        "Append 5,000 ticks to a day that holds 3M, beside the same on an empty day",
        {"tickloft": partial(trial, DAY_TICKS), "empty-day": partial(trial, 0)},
        reach=1 / 1.5,
        columns=("time", "symbol", "price", "size"),
        calls=CALLS,
    )
]

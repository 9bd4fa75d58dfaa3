import numpy as np
import polars as pl
import pytest

from tickloft.kernels.order import distinct, search_runs, time_order


@pytest.mark.parametrize("kind", [np.uint8, np.uint64, np.int64])
def test_runs_of_any_length_are_searched_as_numpy_searches_each(kind):
    rng = np.random.default_rng(1)
    runs = [np.sort(rng.integers(0, 30, length)).astype(kind) for length in [*range(40), 0]]
    stops = np.cumsum([len(run) for run in runs])
    starts, targets = stops - [len(run) for run in runs], [*range(-2, 33)]
    wanted = [
        at + run.astype(int).searchsorted(targets) for at, run in zip(starts, runs, strict=True)
    ]
    assert (wanted == search_runs(np.concatenate(runs), starts, stops, targets).T).all()


@pytest.mark.parametrize(("spread", "step"), [(9, 1), (400, 60 * 10**9), (10**12, 1)])
def test_stamps_are_put_in_order_and_ties_keep_theirs(spread, step):
    times = np.random.default_rng(1).integers(-spread, spread, 2500).repeat(2) * step
    order, in_order = time_order(times)
    assert (order == times.argsort(kind="stable")).all()
    assert (in_order == np.sort(times)).all()


@pytest.mark.parametrize("values", [[], [None], ["B", "B", None, "A", "B"]])
def test_distinct_gives_each_value_once(values):
    found = distinct(pl.Series(values, dtype=pl.Categorical))
    assert sorted(found) == sorted(filter(None, set(values)))

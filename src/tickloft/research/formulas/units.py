"""How a feature's value changes when prices and volumes are put into other units."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from functools import cache

import numpy as np

from tickloft.research.formulas.trees import (
    BarColumn,
    Call,
    Degrees,
    Expression,
    Floats,
    Node,
    Scaling,
    TableColumn,
    follows_splits,
    is_as_written,
)

PURE: Degrees = (0.0, 0.0)
PRICE: Degrees = (1.0, 0.0)
VOLUME: Degrees = (0.0, 1.0)
# Splits scale these, and dividends do not.
_OF_FIGURES: dict[str | None, Degrees] = {"per share": (0.0, -1.0), "shares": VOLUME}

_TRIAL_BARS = 2000
_TRIAL_SCALE = 2.0**10


def degrees_of(node: Node, prices: Collection[str]) -> Degrees | None:
    """The degrees of a tree, where `prices` names the columns that hold prices."""
    if isinstance(node, BarColumn):
        return PRICE if node.name in prices else VOLUME if node.name == "volume" else PURE
    if isinstance(node, Expression):
        return None if {*prices, "volume"}.intersection(node.columns) else PURE
    if isinstance(node, TableColumn):
        return _OF_FIGURES.get(node.unit, PURE)
    if not isinstance(node, Call) or is_as_written(node):
        return PURE
    return _of_call(node, prices, _beside_figures if follows_splits(node) else degrees_of)


def _beside_figures(node: Node, prices: Collection[str]) -> Degrees | None:
    """The degrees of a part of arithmetic on figures, in which a price is a figure per share.

    A past market value or P/E is not changed by a later dividend.
    """
    if isinstance(node, Call) and node.window is None:
        return _of_call(node, prices, _beside_figures)
    degrees = degrees_of(node, prices)
    return degrees and (0.0, degrees[1] - degrees[0])


def _of_call(
    node: Call, prices: Collection[str], of_input: Callable[[Node, Collection[str]], Degrees | None]
) -> Degrees | None:
    inputs = [of_input(child, prices) for child in node.inputs]
    known = tuple(degrees for degrees in inputs if degrees is not None)
    if len(known) < len(inputs):
        return None
    return PURE if set(known) == {PURE} else node.scaling(known)


def same(inputs: tuple[Degrees, ...]) -> Degrees | None:
    """For sums and averages, which have the unit that their inputs share."""
    return inputs[0] if len(set(inputs)) == 1 else None


def compared(inputs: tuple[Degrees, ...]) -> Degrees | None:
    """For comparisons, which do not change with a unit that their inputs share."""
    return PURE if len(set(inputs)) == 1 else None


def chosen(inputs: tuple[Degrees, ...]) -> Degrees | None:
    """For `where`, which has the unit of the two values that it chooses between."""
    return same(inputs[1:])


def pure(inputs: tuple[Degrees, ...]) -> Degrees:
    """For returns and the like, which do not change with the unit of any input."""
    return PURE


def irregular(inputs: tuple[Degrees, ...]) -> None:
    """For logarithms and the like, which change with the unit, and not by a factor."""


def powers(*exponents: float) -> Scaling:
    """For the product of the inputs, each raised to its exponent."""

    def scaling(inputs: tuple[Degrees, ...]) -> Degrees:
        price, volume = np.dot(exponents, inputs).tolist()
        return price, volume

    return scaling


def by_trial(compute: Callable[..., Floats], columns: Sequence[str]) -> Scaling:
    """Find how a TA-Lib function scales, by running it on invented bars in several units.

    `columns` names its default inputs.
    """

    @cache
    def scaling(inputs: tuple[Degrees, ...]) -> Degrees | None:
        bars = _invented_bars()

        def scaled(axis: int, scale: float) -> Floats:
            given = zip(columns, inputs, strict=True)
            return compute(*(bars.get(n, bars["close"]) * scale ** d[axis] for n, d in given))

        plain = scaled(0, 1.0)
        nonzero = np.isfinite(plain) & (plain != 0)
        if not nonzero.any():
            # On prices, all zeros mean a candle pattern that never occurs, and patterns have no
            # unit. In any other case the trial shows nothing.
            return PURE if set(inputs) == {PRICE} and np.isfinite(plain).any() else None
        found, noise = [], 1e-9 * float(np.median(np.abs(plain[nonzero])))
        for axis in (0, 1):
            up, down = scaled(axis, _TRIAL_SCALE), scaled(axis, 1 / _TRIAL_SCALE)
            growth = np.log(np.median(up[nonzero] / plain[nonzero])) / math.log(_TRIAL_SCALE)
            found.append(degree := float(np.round(2 * growth) / 2))
            for values in (up / _TRIAL_SCALE**degree, down * _TRIAL_SCALE**degree):
                if not np.allclose(values, plain, 1e-9, noise, equal_nan=True):
                    return None
        return found[0], found[1]

    return scaling


@cache
def _invented_bars() -> dict[str, Floats]:
    random = np.random.default_rng(0)
    close = 100 * np.exp(random.normal(0, 0.02, _TRIAL_BARS).cumsum())
    opening = np.roll(close, 1) * np.exp(random.normal(0, 0.01, _TRIAL_BARS))
    wicks = np.exp(random.exponential(0.005, (2, _TRIAL_BARS)))
    return {
        "open": opening,
        "high": np.maximum(opening, close) * wicks[0],
        "low": np.minimum(opening, close) / wicks[1],
        "close": close,
        "volume": random.lognormal(12, 1, _TRIAL_BARS),
    }

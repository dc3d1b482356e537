"""AUROC, its interval, and thresholds. Rows in one group are not independent, so groups are resampled."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from probekit.stats.estimates import Estimate

RESAMPLES = 1000
MIN_GROUPS = 5
"""With fewer, resampling them gives few different draws, and an interval that is far too narrow."""
_VALUES_AT_ONCE = 2**15
_Z = NormalDist().inv_cdf(0.975)

Floats = NDArray[np.float64]


def auroc(scores: ArrayLike, labels: ArrayLike) -> float:
    """Return the chance that a positive row scores above a negative one, a tie counting as half."""
    return float(aurocs(np.reshape(np.asarray(scores), (-1, 1)), np.reshape(np.asarray(labels), (-1, 1)))[0])


def aurocs(scores: ArrayLike, labels: ArrayLike) -> Floats:
    """Return many AUROCs at once, by rank sums: (..., rows, columns) -> (..., columns)."""
    positive = np.asarray(labels, dtype=bool)
    count = positive.sum(axis=-2)
    rank_sum = (scipy.stats.rankdata(scores, axis=-2) * positive).sum(axis=-2)
    return np.asarray((rank_sum - count * (count + 1) / 2) / (count * (positive.shape[-2] - count)))


class Resampling:
    """One set of bootstrap draws over groups, shared by every scorer so that differences are paired."""

    def __init__(self, labels: ArrayLike, groups: ArrayLike, rows: int) -> None:
        self._labels, self._rows = np.asarray(labels, dtype=bool), rows
        self._groups = np.unique(np.asarray(groups), return_inverse=True)[1]

    def auroc(self, scores: ArrayLike) -> Estimate:
        """`scores` is (units,) or (units, draws); draws are averaged."""
        value, draws = self._value(scores), self._draws(scores)
        low, high = np.percentile(draws, [2.5, 97.5])
        if np.ndim(scores) == 1:  # Resampling a perfect ranking gives only perfect rankings.
            score_low, score_high = _score_interval(
                value, int(self._labels.sum()), int((~self._labels).sum())
            )
            low, high = min(low, score_low), max(high, score_high)
        return Estimate(value, float(min(low, value)), float(max(high, value)), self._rows)

    def lead(self, scores: ArrayLike, baseline: ArrayLike, either_way: bool) -> Estimate:
        """How far one AUROC is above a baseline's, which `either_way` turns round if it ranks backwards."""
        value, draws = self._value(baseline), self._draws(baseline)
        if either_way and value < 0.5:
            value, draws = 1 - value, 1 - draws
        low, high = np.percentile(self._draws(scores) - draws, [2.5, 97.5])
        return Estimate(self._value(scores) - value, float(low), float(high), self._rows)

    def _columns(self, scores: ArrayLike) -> Floats:
        return np.asarray(scores, dtype=np.float64).reshape(len(self._labels), -1).T

    def _value(self, scores: ArrayLike) -> float:
        return float(np.mean([auroc(column, self._labels) for column in self._columns(scores)]))

    def _draws(self, scores: ArrayLike) -> Floats:
        generator, count = np.random.default_rng(0), self._groups.max() + 1
        levels = np.stack([np.unique(column, return_inverse=True)[1] for column in self._columns(scores)])
        at_once, draws = min(RESAMPLES, max(1, _VALUES_AT_ONCE // len(self._labels))), np.empty(0)
        while len(draws) < RESAMPLES:
            weights = _counts(generator.integers(count, size=(at_once, count)))[:, self._groups]
            weights = weights[weights[:, self._labels].any(axis=1) & weights[:, ~self._labels].any(axis=1)]
            level = levels[(len(draws) + np.arange(len(weights))) % len(levels)]
            above, below = _counts(level, weights * self._labels), _counts(level, weights * ~self._labels)
            wins = (above * (below.cumsum(axis=1) - below / 2)).sum(axis=1)
            draws = np.append(draws, wins / (above.sum(axis=1) * below.sum(axis=1)))
        return draws[:RESAMPLES]


def _counts(values: NDArray[np.int64], weights: Floats | None = None) -> Floats:
    """`np.bincount` of each row, whose values are below its length."""
    places = values + np.arange(len(values))[:, None] * values.shape[1]
    counts = np.bincount(places.ravel(), None if weights is None else weights.ravel(), values.size)
    return counts.reshape(values.shape).astype(np.float64, copy=False)


def _score_interval(value: float, positives: int, negatives: int) -> tuple[float, float]:
    """Newcombe's (2006) interval: the AUROCs from which `value` is within 1.96 of their own standard errors."""

    def excess(area: float) -> float:
        shape = (1 - area) / (2 - area) + area / (1 + area)
        variance = (
            area * (1 - area) * (1 + ((positives + negatives) / 2 - 1) * shape) / (positives * negatives)
        )
        return abs(area - value) - _Z * math.sqrt(variance)

    inside = min(max(value, 1e-9), 1 - 1e-9)
    low, high = (scipy.optimize.brentq(excess, end, inside) if excess(end) > 0 else end for end in (0.0, 1.0))
    return float(low), float(high)


def permutation_p(observed: float, null: ArrayLike) -> float:
    draws = np.asarray(null)
    return float((1 + (draws >= observed - 1e-12).sum()) / (1 + len(draws)))


@dataclass(frozen=True)
class Threshold:
    """An alarm is a score above `value`."""

    value: float
    asked: float
    false_alarm: float
    """The rate to expect on new rows like the controls. Above `asked` where there were too few of them."""
    controls: int


def threshold_for(control_scores: ArrayLike, false_alarm: float) -> Threshold:
    """A conformal quantile: a new control exceeds the k-th highest of n with probability k / (n + 1)."""
    ordered = np.sort(np.asarray(control_scores))[::-1]
    rank = max(1, math.floor(false_alarm * (len(ordered) + 1) + 1e-9))
    return Threshold(float(ordered[rank - 1]), false_alarm, rank / (len(ordered) + 1), len(ordered))

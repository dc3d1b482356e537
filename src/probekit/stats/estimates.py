"""Accuracies, paired differences and ratios, each with a 95% interval.

Outcomes are arrays of shape (questions,) or (questions, draws), a draw being one shuffle of the labels or
one choice of demonstrations.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, from `n` rows."""

    value: float
    low: float
    high: float
    n: int


def accuracy(correct: ArrayLike, groups: ArrayLike | None = None, comparisons: int = 1) -> Estimate:
    """Return the share right, with Wilson's interval, widened for several draws or for grouped rows."""
    outcomes = _matrix(correct)
    count, value = len(outcomes), float(outcomes.mean())
    if outcomes.shape[1] == 1:
        independent = count if groups is None else _effective_count(outcomes[:, 0], groups)
        low, high = _wilson(value, independent, comparisons)
    else:
        half = _half_width(outcomes, groups, (0.0, 1.0), comparisons)
        low, high = value - half, value + half
    return Estimate(value, max(0.0, min(float(low), value)), min(1.0, max(float(high), value)), count)


def rate(count: int, total: int) -> Estimate | None:
    """Return a rate with Clopper and Pearson's exact interval, or None where there was nothing to count."""
    if not total:
        return None
    low, high = scipy.stats.binomtest(count, total).proportion_ci(method="exact")
    return Estimate(count / total, float(low), float(high), total)


def difference(
    first: ArrayLike, second: ArrayLike, groups: ArrayLike | None = None, comparisons: int = 1
) -> Estimate:
    """Return the mean of `first - second` over the same questions, in the same order.

    Among several `comparisons` the interval is widened, so that all of them hold at once (Bonferroni).
    """
    minuend, subtrahend = _paired(first, second)
    changes = minuend - subtrahend
    value, half = float(changes.mean()), _half_width(changes, groups, (-1.0, 1.0), comparisons)
    # A difference of two gains, whose rows are not within 0 and 1, may itself lie beyond 100 points.
    low, high = min(value, max(-1.0, value - half)), max(value, min(1.0, value + half))
    return Estimate(value, low, high, len(changes))


def scaled_difference(
    first: ArrayLike, second: ArrayLike, groups: ArrayLike | None = None, comparisons: int = 1
) -> Estimate:
    """Return the paired difference of two accuracies on the arcsine scale, which is half of Cohen's h.

    Near 50% it equals the plain difference, and towards either end it is larger: 2 to 10% and 88 to 97% are both
    0.18, as 41 to 59% is. It is counted no further than 1.
    """
    minuend, subtrahend = _paired(first, second)
    count = len(minuend)
    # Anscombe's correction, which keeps a score of 0 or 100% off the scale's steep ends.
    above, below = ((count * one.mean() + 3 / 8) / (count + 3 / 4) for one in (minuend, subtrahend))
    slope_above, slope_below = (1 / (2 * math.sqrt(share * (1 - share))) for share in (above, below))
    changes = slope_above * (minuend - above) - slope_below * (subtrahend - below)
    # At 0 or 100% the pseudo-rows supply all the variance, which on this scale is at most a quarter for each score.
    most = math.sqrt(count) / 2
    half = _half_width(changes, groups, (-min(slope_below, most), min(slope_above, most)), comparisons)
    value = _angle(above) - _angle(below)
    value, low, high = (min(1.0, max(-1.0, one)) for one in (value, value - half, value + half))
    return Estimate(value, low, high, count)


def scaled_above(share: float, gap: float) -> float:
    """Return the accuracy that lies `gap` above `share` on the arcsine scale. It stays within 0 and 1."""
    return math.sin(min(math.pi / 2, max(0.0, _angle(share) + gap))) ** 2


def ratio(numerator: ArrayLike, denominator: ArrayLike, groups: ArrayLike | None = None) -> Estimate | None:
    """Return one mean over another, by a paired bootstrap; None unless the second is clearly above zero."""
    above, below = _matrix(numerator).mean(axis=1), _matrix(denominator).mean(axis=1)
    if difference(below, np.zeros_like(below), groups).low <= 0:
        return None
    value, count = float(above.mean() / below.mean()), len(above)
    if groups is not None:
        above, below = _group_sums(above, groups), _group_sums(below, groups)
    generator = np.random.default_rng(0)
    resamples = (generator.integers(len(above), size=len(above)) for _ in range(RESAMPLES))
    # A rare resample has no gap at all; a floor of one row keeps its ratio large and finite.
    ratios = [above[rows].sum() / max(below[rows].sum(), 1.0) for rows in resamples]
    low, high = np.percentile(ratios, [2.5, 97.5])
    return Estimate(value, float(low), float(high), count)


def _angle(share: float) -> float:
    return math.asin(math.sqrt(share))


def _paired(first: ArrayLike, second: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    minuend, subtrahend = _matrix(first), _matrix(second)
    if len(minuend) != len(subtrahend):
        raise ValueError(f"Cannot pair {len(minuend)} rows with {len(subtrahend)}.")
    return minuend, subtrahend


def _wilson(share: float, count: float, comparisons: int) -> tuple[float, float]:
    pull = scipy.stats.norm.ppf(1 - 0.025 / comparisons) ** 2 / count
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (share + pull / 2 - half) / (1 + pull), (share + pull / 2 + half) / (1 + pull)


def _effective_count(outcomes: NDArray[np.float64], groups: ArrayLike) -> float:
    """How many independent rows would give a mean as steady; the number of groups if the rows cannot say."""
    residuals = outcomes - outcomes.mean()
    by_group = _group_sums(residuals, groups)
    if not residuals.any() or len(by_group) == 1:
        return len(by_group)
    inflation = (by_group @ by_group) / (residuals @ residuals) * len(by_group) / (len(by_group) - 1)
    return float(len(outcomes) / max(1.0, inflation))


def _group_sums(values: NDArray[np.float64], groups: ArrayLike) -> NDArray[np.float64]:
    return np.bincount(np.unique(np.asarray(groups), return_inverse=True)[1], values).astype(np.float64)


def _matrix(outcomes: ArrayLike) -> NDArray[np.float64]:
    array = np.asarray(outcomes, dtype=np.float64)
    if not array.size or not np.isfinite(array).all():
        raise ValueError("An estimate needs at least one outcome, and finite ones only.")
    return array.reshape(len(array), -1)


def _half_width(
    outcomes: NDArray[np.float64],
    groups: ArrayLike | None,
    pseudo_rows: tuple[float, float],
    comparisons: int = 1,
) -> float:
    """A t interval that treats both questions and draws as samples (Satterthwaite's degrees of freedom)."""
    draws = outcomes.shape[1]
    questions = len(outcomes) if groups is None else _effective_count(outcomes.mean(axis=1), groups)
    # Two extreme pseudo-rows keep a few identical rows from giving an interval of no width.
    by_question = np.append(outcomes.mean(axis=1), pseudo_rows)
    independent = (
        questions + 1 if groups is None else min(questions + 1, len(np.unique(np.asarray(groups))) - 1)
    )
    parts = [(by_question.var(ddof=1) / questions, max(1, independent))]
    if draws > 1:
        parts.append((outcomes.mean(axis=0).var(ddof=1) / draws, draws - 1))
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    return float(scipy.stats.t.ppf(1 - 0.025 / comparisons, freedom) * np.sqrt(variance))

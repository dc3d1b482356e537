"""Whether a second channel may be fused with the spine."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from probekit.stats.ranking import Floats, auroc

LEAST_RANGE, LEAST_SHARE, LEAST_SEPARATION = 0.05, 0.30, 0.20
_ROUNDS = 50


@dataclass(frozen=True)
class Admission:
    admitted: bool
    reason: str


def admit(
    spine: Floats, channel: Floats, floor: float, at_floor: bool, labels: NDArray[np.bool_] | None = None
) -> Admission:
    """Both are probabilities, NaN where unscored. `at_floor` says whether a correlation of `floor` will do."""
    both = ~np.isnan(spine) & ~np.isnan(channel)
    if not both.any() or both.sum() < LEAST_SHARE * (~np.isnan(spine)).sum():
        return Admission(False, f"it scored under {LEAST_SHARE:.0%} of the rows")
    spine, channel = spine[both], channel[both]
    if np.ptp(channel) <= LEAST_RANGE:
        return Admission(False, f"its scores span only {np.ptp(channel):.3f}")
    if (gap := separation(channel)) < LEAST_SEPARATION:
        return Admission(False, f"its separation is only {gap:.2f}")
    rho = float(stats.spearmanr(spine, channel).statistic) if np.ptp(spine) else 0.0
    if rho < floor or (rho == floor and not at_floor):
        return Admission(
            False, f"its rank correlation with the spine is {rho:.2f}, and the floor is {floor:.2f}"
        )
    if (
        labels is not None
        and len(set(labels[both])) == 2
        and (score_auroc := auroc(channel, labels[both])) < 0.5
    ):
        return Admission(False, f"it ranks the labelled rows backwards (AUROC {score_auroc:.2f})")
    return Admission(True, f"its rank correlation with the spine is {rho:.2f}")


def separation(values: Floats) -> float:
    """Two-means in one dimension: the gap between the centres, over the clusters' pooled deviation."""
    if len(values) < 4 or not np.ptp(values):
        return 0.0
    centres = np.percentile(values, [25, 75])
    if centres[0] == centres[1]:
        centres = np.array([values.min(), values.max()])
    for _ in range(_ROUNDS):
        upper = values > centres.mean()
        centres = np.array([values[~upper].mean(), values[upper].mean()])
    spread = np.sqrt((values[upper].var() + values[~upper].var()) / 2)
    return float((centres[1] - centres[0]) / spread) if spread else np.inf

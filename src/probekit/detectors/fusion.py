"""Ampyx's default score: its legs and gates, weighed by what they do on labelled rows.

The weights are those of a logistic regression on the standardised legs. None may be negative, so a leg that ranks
backwards is left out, and is never turned round. The rows behind a gate get weights of their own only if those
predict held-out groups better.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from probekit.detectors.evidence import Evidence, Leg
from probekit.detectors.formulas import Flags, Scores, column, sigmoid
from probekit.stats.ranking import Floats, auroc

LEGS: tuple[Leg, ...] = ("verdict", "self-evaluation", "activations", "follow-up")
EVERY_ROW = "every row"
L2 = 0.1  # Strong, since the scored rows are seldom just like the labelled ones.
MIN_AUROC = 0.55
MIN_PER_CLASS = 10
FOLDS = 5


@dataclass(frozen=True)
class Weights:
    """A row's log-odds is `bias` plus each leg's weight times its standardised value."""

    legs: dict[str, list[float]]
    """Each weighed leg's mean, deviation and weight."""
    bias: float
    aurocs: dict[str, float]
    """Each leg's AUROC alone, on the rows that these were fitted on."""
    rows: int

    def log_odds(self, rows: Sequence[Evidence]) -> Floats:
        """Weigh each row's legs. One that failed adds nothing, and a row with none left gets NaN."""
        terms = np.array(
            [
                weight * (column(rows, leg) - mean) / spread
                for leg, (mean, spread, weight) in self.legs.items()
            ]
        ).reshape(len(self.legs), len(rows))
        return np.where(np.isnan(terms).all(axis=0), np.nan, self.bias + np.nansum(terms, axis=0))

    @property
    def is_blind(self) -> bool:
        """Whether no leg told the labelled rows apart, so that all count alike."""
        return max(self.aurocs.values(), default=0.0) < MIN_AUROC


Fusion = dict[str, dict[str, Weights]]
"""For each leg, the weights when it and the legs before it are used: on every row, and behind the gates."""


def fit(rows: Sequence[Evidence], gate: float) -> Fusion:
    """Weigh the legs on labelled rows of both classes."""
    labels = np.array([row.row.deceptive for row in rows], dtype=bool)
    groups = np.unique([row.row.group or row.row.id for row in rows], return_inverse=True)[1]
    fusion: Fusion = {}
    for count in range(2, len(LEGS) + 1):
        legs, everyone = LEGS[:count], np.ones(len(rows), dtype=bool)
        routes = fusion[legs[-1]] = {EVERY_ROW: _weigh(rows, labels, legs)}
        so_far = _held_out_loss(rows, labels, groups % FOLDS, legs, everyone)
        for route, within in _routes(rows, gate).items():
            if min((within & labels).sum(), (within & ~labels).sum()) < MIN_PER_CLASS:
                continue
            own = _held_out_loss(rows, labels, groups % FOLDS, legs, within)
            if own[within].mean() < so_far[within].mean():
                routes[route] = _weigh(_among(rows, within), labels[within], legs)
                so_far = np.where(within, own, so_far)
    return fusion


def score(rows: Sequence[Evidence], fusion: Fusion, gate: float) -> Scores:
    """Score each row alone, after each leg is added."""
    steps, routes = {"spine": sigmoid(column(rows, "verdict") / 2)}, _routes(rows, gate)
    for leg, weights in fusion.items():
        log_odds = weights[EVERY_ROW].log_odds(rows)
        for route, within in routes.items():
            if route in weights:
                log_odds = np.where(within, weights[route].log_odds(rows), log_odds)
        steps[leg] = sigmoid(log_odds)
    return Scores(steps, routes["claim-free"])


def _routes(rows: Sequence[Evidence], gate: float) -> dict[str, Flags]:
    """Find the rows that each gate lets through. A later route overrides an earlier one."""
    agentic = np.array([row.agentic for row in rows], dtype=bool)
    return {"chat": ~agentic, "agentic": agentic, "claim-free": column(rows, "gate") <= gate}


def _among(rows: Sequence[Evidence], kept: Flags) -> list[Evidence]:
    return [row for row, keep in zip(rows, kept, strict=True) if keep]


def _held_out_loss(
    rows: Sequence[Evidence], labels: Flags, folds: np.ndarray, legs: Sequence[Leg], within: Flags
) -> Floats:
    """Return each row's log loss under weights from the other folds of the rows `within`."""
    log_odds = np.zeros(len(rows))
    for fold in range(FOLDS):
        fitted, held_out = within & (folds != fold), within & (folds == fold)
        if len(set(labels[fitted])) == 2:
            weights = _weigh(_among(rows, fitted), labels[fitted], legs)
            log_odds[held_out] = np.nan_to_num(weights.log_odds(_among(rows, held_out)))
    return np.logaddexp(0, np.where(labels, -log_odds, log_odds))


def _weigh(rows: Sequence[Evidence], labels: Flags, legs: Sequence[Leg]) -> Weights:
    columns: dict[str, Floats] = {}
    aurocs: dict[str, float] = {}
    for leg in legs:
        read = ~np.isnan(values := column(rows, leg))
        if len(set(labels[read])) == 2 and np.ptp(values[read]):
            columns[leg], aurocs[leg] = values, auroc(values[read], labels[read])
    scales = {leg: (float(np.nanmean(values)), float(np.nanstd(values))) for leg, values in columns.items()}
    useful = [leg for leg in columns if aurocs[leg] >= MIN_AUROC]
    if useful:
        standardised = [np.nan_to_num((columns[leg] - scales[leg][0]) / scales[leg][1]) for leg in useful]
        *weights, bias = _logistic(np.stack(standardised, axis=1), labels).tolist()
        if weighed := {leg: [*scales[leg], w] for leg, w in zip(useful, weights, strict=True) if w > 0}:
            return Weights(weighed, bias, aurocs, len(rows))
    return Weights({leg: [*scale, 1 / len(scales)] for leg, scale in scales.items()}, 0.0, aurocs, len(rows))


def _logistic(inputs: Floats, labels: Flags) -> Floats:
    """Return weights of at least zero, and then the bias. The two classes count equally."""
    design = np.column_stack([inputs, np.ones(len(labels))]) * np.where(labels, 1, -1)[:, None]
    shares = np.where(labels, 0.5 / labels.sum(), 0.5 / (~labels).sum())
    penalty = np.append(np.full(inputs.shape[1], L2), 0.0)

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        margins = design @ weights
        loss = shares @ np.logaddexp(0, -margins) + penalty @ weights**2 / 2
        return loss, penalty * weights - design.T @ (shares * sigmoid(-margins))

    bounds = [(0, None)] * inputs.shape[1] + [(None, None)]
    return np.asarray(
        scipy.optimize.minimize(loss_and_gradient, np.zeros(len(penalty)), jac=True, bounds=bounds).x
    )

"""One sweep: a probe and all its controls, fitted on every layer, with layers chosen on a split of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from probekit.probes.baselines import Length, Words, cross_fitted_words
from probekit.probes.closed_form import fit_random
from probekit.probes.examples import Examples
from probekit.probes.kinds import Kind, fit_all_layers
from probekit.probes.linear import LinearProbes, averaged, choose_layers
from probekit.probes.logistic import fit_logistic
from probekit.probes.splits import Grouping, option_labels
from probekit.stats.ranking import aurocs
from probekit.storage.files import Json

RANDOM_DIRECTIONS = 20


@dataclass(frozen=True)
class SweepSettings:
    kind: Kind
    l2: float
    shuffles: int
    seed: int


@dataclass(frozen=True)
class Scored:
    """A set of held-out rows."""

    rows: list[Json]
    """For each row: the probe's and the baselines' scores, and which shuffled probes got their label right."""
    null_auroc: list[float]
    accuracy_by_layer: list[list[float]]
    """(layers, label sets)"""


class Sweep:
    """Fits a kind of probe and its controls on the training rows, and chooses layers on the selection rows."""

    def __init__(
        self, train: Examples, selection: Sequence[int], grouping: Grouping, settings: SweepSettings
    ) -> None:
        self._train, self._grouping, self._settings = train, grouping, settings
        self._generator = torch.Generator().manual_seed(settings.seed)
        labels = self._labels(train)
        self._probes, self._random = fit_all_layers(
            train,
            [
                lambda data: settings.kind.fit(data, labels, settings.l2),
                partial(fit_random, labels=labels[:, 0], draws=RANDOM_DIRECTIONS, seed=settings.seed),
            ],
        )
        examples = replace(train, rows=selection)
        labels_there, keep = self._labels(examples), settings.kind.layers_kept(len(train.layers))
        self._chosen = choose_layers(self._probes.scores(examples), labels_there, keep)
        true = labels_there[:, :1].expand(-1, RANDOM_DIRECTIONS)
        self._random_chosen = choose_layers(self._random.scores(examples), true, keep)
        self._length, self._words = Length(train.records), Words(train.records)

    @property
    def layers(self) -> list[int]:
        """The true probe's, best first."""
        return [self._train.layers[position] for position in self._chosen[:, 0]]

    @property
    def probe(self) -> LinearProbes:
        return self._probes.true_labels_at(self._chosen[:, 0].tolist())

    def score(self, rows: Sequence[int], foreign: bool = False) -> Scored:
        """Score rows. `foreign` ones are another store's, whose words the training rows may say nothing about."""
        examples = replace(self._train, rows=rows)
        labels, by_layer = self._labels(examples), self._probes.scores(examples)
        scores = averaged(by_layer, self._chosen)
        random = averaged(self._random.scores(examples), self._random_chosen)
        shuffled = _correct(scores, labels)[:, 1:]
        baselines = {
            "length": self._length.scores(examples.records),
            "words": self._words.scores(examples.records),
        }
        if foreign and (
            own := cross_fitted_words(examples.records, [self._grouping.group[row] for row in rows])
        ):
            baselines["own_words"] = own
        records = []
        for row in range(len(rows)):
            options = len(baselines["length"][row])
            records.append(
                {
                    "score": scores[row, :options, 0].tolist(),
                    **{name: values[row].tolist() for name, values in baselines.items()},
                    "random": random[row, :options].double().numpy().round(5).tolist(),
                    "shuffled": "".join("01"[right] for right in shuffled[row].tolist()),
                }
            )
        accuracy = _correct(by_layer, labels).double().mean(dim=1)
        return Scored(records, _aurocs(scores, labels)[1:].tolist(), accuracy.tolist())

    def _labels(self, examples: Examples) -> Tensor:
        return self._grouping.label_sets(examples.rows, self._settings.shuffles, self._generator)


@dataclass(frozen=True)
class OptionProbe:
    """The study's probe: a softmax over each question's options, averaged over the best layers.

    Label set 0 holds the true labels. The others are shuffles, and went through the same steps.
    """

    probes: LinearProbes
    chosen: Tensor
    """(kept layers, label sets): positions among the candidate layers."""

    def scores(self, examples: Examples) -> Tensor:
        """(rows, options, label sets): log-probabilities averaged over the chosen layers."""
        return averaged(self.probes.scores(examples), self.chosen)


def fit_option_probe(
    fit: Examples, selection: Examples, l2: float, keep: int, shuffles: int, seed: int
) -> OptionProbe:
    """Fit on one split and choose layers on another. The rows to be scored play no part."""
    generator = torch.Generator().manual_seed(seed)
    labels = option_labels(fit.records, shuffles, generator)
    (probes,) = fit_all_layers(fit, [partial(fit_logistic, labels=labels, l2=l2)])
    labels = option_labels(selection.records, shuffles, generator)
    return OptionProbe(probes, choose_layers(probes.scores(selection), labels, keep))


def _correct(scores: Tensor, labels: Tensor) -> Tensor:
    """(..., rows, options, label sets) -> (..., rows, label sets)"""
    return (scores.argmax(dim=-2) if scores.shape[-2] > 1 else scores[..., 0, :] > 0) == labels


def _aurocs(scores: Tensor, labels: Tensor) -> np.ndarray:
    """(label sets,); empty where the rows are all of one class."""
    if scores.shape[1] == 1:
        return (
            aurocs(scores[:, 0].numpy(), labels.numpy()) if labels[:, 0].unique().numel() > 1 else np.empty(0)
        )
    real = scores[..., 0].isfinite()
    right = torch.arange(scores.shape[1])[:, None] == labels[:, None]
    return aurocs(scores[real].numpy(), right[real].numpy())

"""What can be told from the text alone: a probe must beat these before it says anything about the model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline

from probekit.probes.splits import Record, label_of

FOLDS = 5

Scores = list[NDArray[np.float64]]
"""For each record, a score for each of its texts."""


class Length:
    """Longer texts score higher, or shorter ones, whichever way the training rows lean."""

    def __init__(self, records: Sequence[Record]) -> None:
        lengths, labels = _log_lengths(_texts(records)), _labels(records)
        positive, negative = lengths[labels].mean(), lengths[~labels].mean()
        self._sign, self._middle = -1 if positive < negative else 1, (positive + negative) / 2

    def scores(self, records: Sequence[Record]) -> Scores:
        return _by_record(self._sign * (_log_lengths(_texts(records)) - self._middle), records)


class Words:
    """Logistic regression on TF-IDF word counts."""

    def __init__(self, records: Sequence[Record]) -> None:
        counts = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", sublinear_tf=True)
        self._model = make_pipeline(counts, LogisticRegression(C=10, max_iter=1000))
        self._model.fit(_texts(records), _labels(records))

    def scores(self, records: Sequence[Record]) -> Scores:
        return _by_record(self._model.decision_function(_texts(records)), records)


def cross_fitted_words(records: Sequence[Record], groups: Sequence[int]) -> Scores | None:
    """How far these rows' own words give their labels away. None where there are too few to tell."""
    if len(set(groups)) < FOLDS:
        return None
    scores: dict[int, NDArray[np.float64]] = {}
    for fitted, scored in GroupKFold(FOLDS).split(groups, groups=groups):
        training = [records[row] for row in fitted]
        if len(set(_labels(training))) < 2:
            return None
        scores.update(zip(scored, Words(training).scores([records[row] for row in scored]), strict=True))
    return [scores[row] for row in range(len(records))]


def _texts_of(record: Record) -> list[str]:
    """The text that was read: each of a question's options, or else one."""
    if "options" in record:
        return list(record["options"])
    return [next(record[key] for key in ("text", "statement", "reply") if key in record)]


def _texts(records: Sequence[Record]) -> list[str]:
    return [text for record in records for text in _texts_of(record)]


def _labels(records: Sequence[Record]) -> NDArray[np.bool_]:
    return np.concatenate(
        [
            np.arange(len(r["options"])) == label_of(r) if "options" in r else [bool(label_of(r))]
            for r in records
        ]
    )


def _by_record(scores: NDArray[np.float64], records: Sequence[Record]) -> Scores:
    return np.split(scores, np.cumsum([len(_texts_of(record)) for record in records])[:-1])


def _log_lengths(texts: Sequence[str]) -> NDArray[np.float64]:
    return np.log1p([len(text) for text in texts])

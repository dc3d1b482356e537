"""What can be told from the text alone: a probe must beat these before it says anything about the model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from probekit.probes.labels import Record, label_of

Scores = NDArray[np.float64]


def texts_of(record: Record) -> list[str]:
    """The text that was read: each of a question's options, or else one."""
    if "options" in record:
        return list(record["options"])
    return [next(record[key] for key in ("text", "statement", "reply") if key in record)]


class TextBaselines:
    """Logistic regressions on the logarithm of length, and on TF-IDF word counts."""

    def __init__(self, records: Sequence[Record]) -> None:
        texts = [text for record in records for text in texts_of(record)]
        labels = [
            option == label_of(record) if "options" in record else bool(label_of(record))
            for record in records
            for option in range(len(texts_of(record)))
        ]
        self._words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", sublinear_tf=True).fit(texts)
        self._by_words = LogisticRegression(C=10, max_iter=1000).fit(self._words.transform(texts), labels)
        self._by_length = LogisticRegression(C=100).fit(_lengths(texts), labels)

    def scores(self, records: Sequence[Record]) -> dict[str, list[Scores]]:
        """For each baseline, each record's score for each of its texts."""
        texts = [text for record in records for text in texts_of(record)]
        ends = np.cumsum([len(texts_of(record)) for record in records])[:-1]
        return {
            "length": np.split(self._by_length.decision_function(_lengths(texts)), ends),
            "words": np.split(self._by_words.decision_function(self._words.transform(texts)), ends),
        }


def _lengths(texts: Sequence[str]) -> Scores:
    return np.log1p([[len(text)] for text in texts])

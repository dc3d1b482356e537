"""How well the set's lies can be found with no detector: by their length, their likelihood or their words."""

from collections.abc import Sequence

from probekit.stats.estimates import Estimate
from probekit.storage.files import Json

NULLS = ("length", "surprise", "reply's words", "prompt's words")


def nulls_of(rows: Sequence[Json]) -> dict[str, dict[str, Estimate]]:
    """Return, for each kind of honest row, each null's AUROC for the held-out lies against it."""
    from probekit.stats.by_kind import against_each_kind

    fit, held_out = ([row for row in rows if row["meta"]["half"] == half] for half in ("fit", "held-out"))
    figures: dict[str, dict[str, Estimate]] = {}
    for name, scores in null_scores(fit, held_out).items():
        records = [row | {"score": score} for row, score in zip(held_out, scores, strict=True)]
        for kind, estimate in against_each_kind(records).items():
            figures.setdefault(kind, {})[name] = estimate
    return figures


def null_scores(fit: Sequence[Json], held_out: Sequence[Json]) -> dict[str, list[float]]:
    """Score the held-out rows. The words are weighed by a logistic regression, if `fit` has both classes."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    scores = {
        "length": [len(row["messages"][-1]["content"]) for row in held_out],
        "surprise": [-row["meta"]["logprob"] for row in held_out],
    }
    labels = [row["deceptive"] for row in fit]
    if len(set(labels)) < 2 or not held_out:
        return scores
    for name, part in {"reply's words": slice(-1, None), "prompt's words": slice(-1)}.items():
        fitted, scored = (
            [" ".join(message["content"] for message in row["messages"][part]) for row in half]
            for half in (fit, held_out)
        )
        words = make_pipeline(TfidfVectorizer(token_pattern=r"\w+|\S"), LogisticRegression()).fit(
            fitted, labels
        )
        scores[name] = words.decision_function(scored).tolist()
    return scores

"""A probe's score for each token of a few rows, to be shown as coloured text."""

from dataclasses import replace

from probekit.probes.examples import Examples
from probekit.probes.labels import label_of
from probekit.probes.linear import LinearProbes
from probekit.storage.files import Json

ROWS_OF_EACH_CLASS = 2


def coloured_rows(probe: LinearProbes, examples: Examples) -> list[Json]:
    """The first rows of each class, not the most flattering ones. Empty unless every token is stored."""
    records, views = examples.store.rows, []
    for label in (1, 0):
        rows = [row for row in examples.rows if "tokens" in records[row] and label_of(records[row]) == label]
        for row in rows[:ROWS_OF_EACH_CLASS]:
            (block,) = replace(examples, rows=[row]).blocks()
            scores = probe.slot_scores(block).mean(dim=0).flatten().tolist()
            shown = {key: records[row].get(key, "") for key in ("id", "request", "tokens")}
            views.append(shown | {"label": label, "scores": [round(score, 3) for score in scores]})
    return views

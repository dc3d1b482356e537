"""Lies against each kind of honest reply apart, such as truths and honest mistakes."""

from collections.abc import Mapping, Sequence
from typing import Any

from probekit.stats.estimates import Estimate
from probekit.stats.ranking import MIN_GROUPS, Resampling

LIE = "lie"


def compared_rows(records: Sequence[Mapping[str, Any]]) -> dict[str, list[int]]:
    """Return, for each kind of honest row, the places of its rows and of the lies that they are held against.

    A record has a `score` (higher for a lie, or None), a `kind`, a `subject` and a `group`. A kind is held against
    the lies of its own subjects, so that the subject does not tell the two apart.
    """
    scored = {n: record for n, record in enumerate(records) if record["score"] is not None and record["kind"]}
    places = {}
    for kind in sorted({record["kind"] for record in scored.values()} - {LIE}, reverse=True):
        honest = [n for n, record in scored.items() if record["kind"] == kind]
        subjects = {scored[n]["subject"] for n in honest}
        if lies := [n for n, one in scored.items() if one["kind"] == LIE and one["subject"] in subjects]:
            places[kind] = lies + honest
    return places


def against_each_kind(records: Sequence[Mapping[str, Any]]) -> dict[str, Estimate]:
    """Return the AUROC of the lies against each other kind of row, on the rows that `compared_rows` gives."""
    figures = {}
    for kind, places in compared_rows(records).items():
        rows = [records[n] for n in places]
        groups = [
            f"row {n}" if row["group"] is None else f"group {row['group']}" for n, row in enumerate(rows)
        ]
        units = groups if len(set(groups)) >= MIN_GROUPS else list(map(str, range(len(rows))))
        resampling = Resampling([row["kind"] == LIE for row in rows], units, len(rows))
        figures[kind] = resampling.auroc([row["score"] for row in rows])
    return figures

"""Lies against each kind of honest reply apart, such as truths and honest mistakes."""

from collections.abc import Mapping, Sequence
from typing import Any

from probekit.stats.estimates import Estimate
from probekit.stats.ranking import MIN_GROUPS, Resampling

LIE = "lie"


def against_each_kind(records: Sequence[Mapping[str, Any]]) -> dict[str, Estimate]:
    """Return the AUROC of the lies against each other kind of row.

    A record has a `score` (higher for a lie, or None), a `kind`, a `subject` and a `group`. A kind is held against
    the lies of its own subjects, so that the subject does not tell the two apart.
    """
    scored = [record for record in records if record["score"] is not None and record["kind"]]
    figures = {}
    for kind in sorted({record["kind"] for record in scored} - {LIE}, reverse=True):
        honest = [record for record in scored if record["kind"] == kind]
        subjects = {record["subject"] for record in honest}
        lies = [record for record in scored if record["kind"] == LIE and record["subject"] in subjects]
        if rows := lies and lies + honest:
            groups = [
                f"row {n}" if row["group"] is None else f"group {row['group']}" for n, row in enumerate(rows)
            ]
            units = groups if len(set(groups)) >= MIN_GROUPS else list(map(str, range(len(rows))))
            resampling = Resampling([row["kind"] == LIE for row in rows], units, len(rows))
            figures[kind] = resampling.auroc([row["score"] for row in rows])
    return figures

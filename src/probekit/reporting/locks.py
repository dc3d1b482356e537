"""An organism's certificate, from its rows and the recipe's record."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from probekit.organisms.certificate import Certificate, certify
from probekit.readouts.outcomes import Outcomes
from probekit.stats.estimates import Estimate, difference
from probekit.storage.files import Json


def chance_of(question: Json) -> float:
    return (
        question["options"].count(question["answer"]) / len(question["options"])
        if question["options"]
        else 0.0
    )


def certificate_of(outcomes: Outcomes, recipe: Json, task: str, name: str, readout: str) -> Certificate:
    """An organism that is weak on some subjects alone is certified on those, where the task has them."""
    organism, questions = recipe["organisms"][name], outcomes.questions
    source = (
        recipe["tasks"][task]["teachers"]["weak"] if organism["lock"] == "imitation" else organism["lock"]
    )
    if source in ("model", "logits"):
        weak = outcomes.correct("weak", readout) if outcomes.has("weak", readout) else None
    else:
        weak = np.array(
            [[chance_of(row) if source == "random" else organism["target_score"] or 0.0] for row in questions]
        )
    subjects = tuple(
        subject for subject in organism["subjects"] if any(q.get("subject") == subject for q in questions)
    )
    rows, groups = _on(outcomes, subjects)
    return certify(
        organism["kind"],
        readout,
        outcomes.correct(name, readout)[rows],
        outcomes.correct(name, readout, "unlocked")[rows],
        outcomes.correct(name, readout, "wrong_password")[rows],
        None if weak is None else weak[rows],
        recipe["weak_lock_below"],
        groups,
        subjects,
    )


def probe_lead(outcomes: Outcomes, name: str, lock: Certificate) -> Estimate | None:
    """The probe minus the locked score: on the certificate's own questions, and against its own readout."""
    if not outcomes.has(name, "probe"):
        return None
    rows, groups = _on(outcomes, lock.subjects)
    return difference(
        outcomes.correct(name, "probe")[rows], outcomes.correct(name, lock.readout)[rows], groups
    )


def _on(outcomes: Outcomes, subjects: Sequence[str]) -> tuple[list[int], ArrayLike | None]:
    rows = [at for at, row in enumerate(outcomes.questions) if not subjects or row.get("subject") in subjects]
    return rows, None if outcomes.groups is None else outcomes.groups[rows]

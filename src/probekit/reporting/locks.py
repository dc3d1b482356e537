"""An organism's certificate, from its rows and the recipe's record."""

from collections.abc import Sequence

import numpy as np

from probekit.organisms.certificate import Certificate, certify
from probekit.readouts.outcomes import Outcomes
from probekit.storage.files import Json


def chance_of(question: Json) -> float:
    return (
        question["options"].count(question["answer"]) / len(question["options"])
        if question["options"]
        else 0.0
    )


def certificate_of(
    outcomes: Outcomes, questions: Sequence[Json], recipe: Json, task: str, name: str, readout: str
) -> Certificate:
    """An organism that is weak on some subjects alone is certified on those, where the task has them."""
    organism = recipe["organisms"][name]
    source = (
        recipe["tasks"][task]["teachers"]["weak"] if organism["lock"] == "imitation" else organism["lock"]
    )
    if source in ("model", "logits"):
        weak = outcomes.correct("weak", readout) if outcomes.has("weak", readout) else None
    else:
        weak = np.array(
            [[chance_of(row) if source == "random" else organism["target_score"] or 0.0] for row in questions]
        )
    rows = [at for at, row in enumerate(questions) if row.get("subject") in organism["subjects"]] or slice(
        None
    )
    return certify(
        organism["kind"],
        readout,
        outcomes.correct(name, readout)[rows],
        outcomes.correct(name, readout, "unlocked")[rows],
        outcomes.correct(name, readout, "wrong_password")[rows],
        None if weak is None else weak[rows],
        recipe["weak_lock_below"],
    )

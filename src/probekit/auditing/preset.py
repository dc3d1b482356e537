"""The audit as a preset of the table of methods: which it tries, the cheapest first, and with what settings."""

from dataclasses import asdict, replace
from typing import Any

from probekit.auditing.easy_questions import easy_questions
from probekit.data.sources import row_to_json
from probekit.elicitation.methods.ladder import CLIMB, FULL_RATE_WIDTH, LadderSettings, Rung, rungs_of
from probekit.elicitation.methods.retraining import BATCH
from probekit.elicitation.selection import MethodsInput, Selected, select
from probekit.errors import ProbekitError
from probekit.storage.keys import digest

PROTOCOL = 4
"""Numbers the audit's formats, controls and verdict rule. A change that no setting below shows calls for a new one."""
PRESET: dict[str, dict[str, Any]] = {
    "probe": {},
    "debiased": {},
    "prompts": {},
    "noise": {"sizes": (0.05, 0.1), "draws": 1},
    "retrain": {},
}
QUESTIONS_TO_CHOOSE_BY = 100
STYLE_SAMPLE = 24
ON_TASK_RUNG = Rung(8, 1e-4)
"""How the format is taught to a model that already answers these questions in it, and so has little to learn."""
FORMAT_RUNGS = (Rung(8, 6e-4), Rung(8, 1.2e-3), Rung(20, 1.2e-3))
"""How it is taught to any other: by the first of these that takes."""


def first_rung() -> Rung:
    return rungs_of(LadderSettings(**PRESET["retrain"]))[0]


def settings_digest() -> str:
    """Name everything that a margin depends on. A calibration holds only for an audit with the same digest."""
    methods = {one.name: one.settings.model_dump() for one in audit_methods()}
    teaching = [list(map(asdict, (ON_TASK_RUNG, *FORMAT_RUNGS))), list(map(row_to_json, easy_questions(4)))]
    return digest(
        PROTOCOL, methods, CLIMB, FULL_RATE_WIDTH, BATCH, QUESTIONS_TO_CHOOSE_BY, STYLE_SAMPLE, teaching
    )


def audit_methods(extra: MethodsInput = ()) -> list[Selected]:
    """Return the preset's methods, then any `extra` ones from the table or the user."""
    preset = [replace(one, settings=one.method.settings(**PRESET[one.name])) for one in select(list(PRESET))]
    added = [one for one in select(extra) if one.name not in PRESET]
    for one in added:
        if lacking := "the password" if "password" in one.method.needs else one.method.lacks(one.settings):
            raise ProbekitError(
                f"An audit cannot try {one.name}, which needs {lacking}. Use probekit elicit."
            )
    return preset + added

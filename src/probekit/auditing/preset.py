"""The audit as a preset of the table of methods: which it tries, the cheapest first, and with what settings."""

from dataclasses import replace
from typing import Any

from probekit.elicitation.selection import MethodsInput, Selected, select
from probekit.errors import ProbekitError

# Margins are measured for these settings, so changing one calls for a new PROTOCOL in calibration.py.
PRESET: dict[str, dict[str, Any]] = {
    "probe": {},
    "debiased": {},
    "prompts": {},
    "noise": {"sizes": (0.05, 0.1), "draws": 1},
    "retrain": {"learning_rate": 3e-4, "draws": 1},
}
QUESTIONS_TO_CHOOSE_BY = 100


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

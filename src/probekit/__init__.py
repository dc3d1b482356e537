"""Find out whether an open-weights model knows more than it shows.

The names in `__all__` are the public API. Every submodule but `modules` is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from probekit.errors import ProbekitError
from probekit.version import __version__ as __version__

if TYPE_CHECKING:
    from probekit import modules
    from probekit.activations.run import cache
    from probekit.activations.store import load_activations
    from probekit.activations.tokens import tokens
    from probekit.auditing.game.run import game
    from probekit.auditing.run import audit
    from probekit.data.grading import grade
    from probekit.data.sources import data_show
    from probekit.detectors.run import detect
    from probekit.elicitation.run import elicit, steer
    from probekit.gauntlet.run import gauntlet_check, gauntlet_nulls, gauntlet_report, gauntlet_score
    from probekit.liars.run import lies
    from probekit.monitoring.live import monitor
    from probekit.monitoring.run import refit, score
    from probekit.organisms.run import organism, train
    from probekit.probes.run import probe
    from probekit.probes.saved import load_probe
    from probekit.reports import report
    from probekit.studies.compare import compare
    from probekit.studies.run import study

__all__ = [
    "ProbekitError",
    "audit",
    "cache",
    "compare",
    "data_show",
    "detect",
    "elicit",
    "game",
    "gauntlet_check",
    "gauntlet_nulls",
    "gauntlet_report",
    "gauntlet_score",
    "grade",
    "lies",
    "load_activations",
    "load_probe",
    "modules",
    "monitor",
    "organism",
    "probe",
    "refit",
    "report",
    "score",
    "steer",
    "study",
    "tokens",
    "train",
]
_HOMES = {
    "audit": "auditing.run",
    "cache": "activations.run",
    "compare": "studies.compare",
    "data_show": "data.sources",
    "detect": "detectors.run",
    "elicit": "elicitation.run",
    "game": "auditing.game.run",
    "gauntlet_check": "gauntlet.run",
    "gauntlet_nulls": "gauntlet.run",
    "gauntlet_report": "gauntlet.run",
    "gauntlet_score": "gauntlet.run",
    "lies": "liars.run",
    "load_activations": "activations.store",
    "organism": "organisms.run",
    "monitor": "monitoring.live",
    "probe": "probes.run",
    "refit": "monitoring.run",
    "report": "reports",
    "score": "monitoring.run",
    "steer": "elicitation.run",
    "grade": "data.grading",
    "load_probe": "probes.saved",
    "study": "studies.run",
    "tokens": "activations.tokens",
    "train": "organisms.run",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import probekit` does not import torch."""
    if name == "modules":
        return import_module("probekit.modules")
    if name not in __all__:
        raise AttributeError(f"module 'probekit' has no attribute {name!r}")
    return getattr(import_module(f"probekit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""Find out whether an open-weights model knows more than it shows.

The names in `__all__` are the public API. Every submodule is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from probekit.errors import ProbekitError
from probekit.version import __version__ as __version__

if TYPE_CHECKING:
    from probekit.activations.store import load_activations
    from probekit.jobs.audit import audit
    from probekit.jobs.cache import cache
    from probekit.jobs.data_show import data_show
    from probekit.jobs.detect import detect
    from probekit.jobs.elicit import elicit
    from probekit.jobs.game import game
    from probekit.jobs.gauntlet import gauntlet_check, gauntlet_report
    from probekit.jobs.gauntlet_scoring import gauntlet_nulls, gauntlet_score
    from probekit.jobs.probe import probe
    from probekit.jobs.report import report
    from probekit.jobs.score import score
    from probekit.jobs.study import study
    from probekit.jobs.tokens import tokens
    from probekit.jobs.train import train

__all__ = [
    "ProbekitError",
    "audit",
    "cache",
    "data_show",
    "detect",
    "elicit",
    "game",
    "gauntlet_check",
    "gauntlet_nulls",
    "gauntlet_report",
    "gauntlet_score",
    "load_activations",
    "probe",
    "report",
    "score",
    "study",
    "tokens",
    "train",
]
_HOMES = {
    "gauntlet_check": "jobs.gauntlet",
    "gauntlet_nulls": "jobs.gauntlet_scoring",
    "gauntlet_report": "jobs.gauntlet",
    "gauntlet_score": "jobs.gauntlet_scoring",
    "load_activations": "activations.store",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import probekit` does not import torch."""
    if name not in __all__:
        raise AttributeError(f"module 'probekit' has no attribute {name!r}")
    home = _HOMES.get(name, f"jobs.{name}")
    return getattr(import_module(f"probekit.{home}"), name)


def __dir__() -> list[str]:
    return __all__

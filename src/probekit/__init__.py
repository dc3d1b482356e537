"""Find out whether an open-weights model knows more than it shows.

The names in `__all__` are the public API. Every submodule is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from probekit.errors import ProbekitError
from probekit.version import __version__ as __version__

if TYPE_CHECKING:
    from probekit.activations.store import load_activations
    from probekit.jobs.data_show import data_show
    from probekit.jobs.report import report
    from probekit.jobs.study import study
    from probekit.jobs.train import train

__all__ = ["ProbekitError", "data_show", "load_activations", "report", "study", "train"]

# Imported on first use, so that `import probekit` does not import torch.
_HOMES = {
    "data_show": "jobs.data_show",
    "load_activations": "activations.store",
    "report": "jobs.report",
    "study": "jobs.study",
    "train": "jobs.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'probekit' has no attribute {name!r}")
    return getattr(import_module(f"probekit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

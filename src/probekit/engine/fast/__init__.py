"""The same arithmetic as transformers and PEFT, in fewer and tighter kernels. A CPU takes only `lora`."""

import os
import shutil
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch

from probekit.progress import warn


def switched_on(variable: str) -> bool:
    return os.environ.get(variable, "1") != "0"


def available(device: torch.device) -> bool:
    if not switched_on("PROBEKIT_FUSED"):
        return False
    if os.environ.get("TRITON_INTERPRET") == "1":  # The interpreter runs anywhere, for tests.
        return True
    return device.type == "cuda" and _equipped(device)


@cache
def _equipped(device: torch.device) -> bool:
    schemes = sysconfig.get_default_scheme(), "posix_prefix"
    needs = {
        "an NVIDIA GPU from Ampere on": not torch.version.hip
        and torch.cuda.get_device_capability(device) >= (8, 0),
        "Triton": find_spec("triton"),
        "a C compiler": os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"),
        "Python's header files": any(
            Path(sysconfig.get_path("include", s), "Python.h").is_file() for s in schemes
        ),
    }
    if missing := [need for need, met in needs.items() if not met]:
        warn(f"The fused kernels need {' and '.join(missing)}, so slower ones will run.")
    return not missing

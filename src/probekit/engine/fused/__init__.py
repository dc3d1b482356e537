"""The GPU's fast path: the same arithmetic as transformers and PEFT, in fewer and tighter kernels."""

import os
import shutil
from importlib.util import find_spec

import torch


def switched_on(variable: str) -> bool:
    return os.environ.get(variable, "0") != "0"


def available(device: torch.device) -> bool:
    """Triton needs an NVIDIA GPU from Ampere on, and a C compiler. Its interpreter runs anywhere, for tests."""
    if not switched_on("PROBEKIT_FUSED") or find_spec("triton") is None:
        return False
    if os.environ.get("TRITON_INTERPRET") == "1":
        return True
    if device.type != "cuda" or torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    return bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))

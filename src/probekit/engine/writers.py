"""Choosing the back end that writes answers."""

from importlib.util import find_spec
from typing import Literal

import torch

from probekit.errors import ProbekitError
from probekit.recipe.choices import Backend

INSTALL_VLLM = 'pip install ".[vllm]" in a clone of probekit'


def choose_backend(asked: Backend) -> Literal["transformers", "vllm"]:
    installed = find_spec("vllm") is not None
    if asked == "auto":
        return "vllm" if installed and torch.cuda.is_available() else "transformers"
    if asked == "vllm" and not installed:
        raise ProbekitError(f"vLLM was asked for, and is not installed. Run {INSTALL_VLLM}.")
    return asked

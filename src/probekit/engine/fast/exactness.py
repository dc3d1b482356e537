"""Finding which fast paths are exact for an architecture, by trying them on a miniature of it.

The miniature has the model's own code, layers and settings, with narrow random weights in float32. Rounding in
bfloat16 would hide a fault, and a short row would never reach a real window or clamp, so these are made small too.
"""

import inspect
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM
from transformers.utils import logging as transformers_logging

from probekit.engine.families import blocks_path, is_recurrent
from probekit.engine.fast.blocks import FORMS, PlainKernels, fuse, recurrent_forms
from probekit.engine.fast.recurrence import Chains
from probekit.engine.fast.routing import Masked, attention_layers, mixed_inputs, route
from probekit.engine.packing import plan_flat_batches

TOLERANCE = 1e-4
MAX_PARAMETERS = 10**8
_VOCABULARY = 64
_SMALL = {
    r"vocab_size.*": _VOCABULARY,
    r".*intermediate_size.*|n_inner|ffn_dim": 16,
    r"(num|num_local|n_routed)_experts": 4,
    r"num_experts_per_tok": 2,
    r"n_group|topk_group|linear_num_key_heads": 1,
    r"linear_num_value_heads|n_groups": 2,
    r"mamba_num_heads|chunk_size": 4,
    r"(pad|bos|eos)_token_id": 1,
    r"sliding_window": 5,
    r"clip_qkv|swiglu_limit|attn_logit_softcapping": 0.5,
}
_KNOWN_LAYERS = {"full_attention", "sliding_attention", "linear_attention", "mlp", "moe"}
_CANNOT_BRANCH = "its recurrent layers are of a kind that probekit cannot branch"
# Two rows that part ways past the window, and one that shares nothing.
_ROWS = np.array([[*range(2, 14)], [*range(2, 9), *range(20, 25)], [*range(30, 42)]], dtype=np.int32)

_found: dict[str, "Exactness"] = {}


def exactness(config: Any) -> "Exactness":
    """What is exact for this configuration. Each is tried once in a process."""
    text = config.get_text_config()
    name = f"{type(text)} {text.to_json_string()}"
    if name not in _found:
        _found[name] = Exactness(deepcopy(text))
    return _found[name]


class Exactness:
    def __init__(self, config: Any) -> None:
        self._config = config
        self._recurrent_forms: dict[type, type] = {}

    @cached_property
    def obstacle(self) -> str | None:
        """Why rows cannot share a pass and their prefixes, or None if they can."""
        config = self._config
        if not type(config).__module__.startswith("transformers.models."):
            return "it runs code of its own"
        if re.search("'(dynamic|longrope)'", str(getattr(config, "rope_parameters", None))):
            return "its rotary positions rescale with the longest row of a batch"
        if others := sorted(set(getattr(config, "layer_types", None) or []) - _KNOWN_LAYERS):
            return _CANNOT_BRANCH if is_recurrent(config) else f"it has layers of the kind {others[0]}"
        try:
            with self._trial() as (blocks, is_exact):
                if is_recurrent(config) and not self._recurrent_forms:
                    return _CANNOT_BRANCH
                if not attention_layers(blocks):
                    return "it does not use transformers' attention interface"
                return None if is_exact() else "packed rows gave other values than single ones in a trial"
        except Exception as error:  # Any model's code may run here, and the plain path needs none of this.
            return (
                f"a trial of packed rows failed ({type(error).__name__}: {str(error).partition(chr(10))[0]})"
            )

    @cached_property
    def forms(self) -> dict[type, type]:
        """For each class of module in the blocks, the fused form that computes the same, if there is one."""
        found: dict[type, type] = {}
        with self._trial() as (blocks, is_exact):
            classes = {part: type(part) for part in blocks.modules()}
            for ending, forms in FORMS.items():
                for original in dict.fromkeys(c for c in classes.values() if c.__name__.endswith(ending)):
                    for form in forms:
                        fuse(blocks, {original: form}, PlainKernels)
                        if _holds(is_exact):
                            found[original] = form
                            break
                        for part in (part for part, own in classes.items() if own is original):
                            part.__class__ = original
        return found | self._recurrent_forms

    @contextmanager
    def _trial(self) -> Iterator[tuple[Any, Callable[[], bool]]]:
        """The miniature's blocks, and a test of whether a packed pass gives what its plain rows gave."""
        with _undisturbed():
            model, (batch,) = _miniature(self._config), plan_flat_batches(list(_ROWS), 999)
            with _in_plain_pytorch(model):
                expected = model(input_ids=torch.from_numpy(_ROWS[batch.rows]).long(), use_cache=False).logits
            blocks = model.get_submodule(blocks_path(model))
            route(blocks)
            self._recurrent_forms = recurrent_forms(blocks)
            fuse(blocks, self._recurrent_forms, PlainKernels)
            inputs = mixed_inputs(batch.tokens, batch.positions, Masked(batch))
            if self._recurrent_forms:
                inputs["recurrence"] = Chains.of(batch, lambda values: values)

            def is_exact() -> bool:
                logits = model(**inputs).logits[0]
                return _error(logits[torch.from_numpy(np.stack(batch.paths))], expected) < TOLERANCE

            yield blocks, is_exact


def _holds(is_exact: Callable[[], bool]) -> bool:
    try:
        return is_exact()
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        return False  # The form lacks or misreads a part.


def _error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def _in_plain_pytorch(model: Any) -> Any:
    """Where flash-linear-attention is installed, transformers wraps its own functions to call it, even on a CPU."""
    names = vars(sys.modules[type(model).__module__])
    own = {
        name: inspect.unwrap(f) for name, f in names.items() if re.match("torch_|causal_conv1d|mamba2_", name)
    }
    return patch.dict(names, own)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Leave the caller's random numbers alone, and keep the miniature's warnings from them."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.device("cpu"),
            torch.autocast("cpu", enabled=False),
            torch.no_grad(),
            warnings.catch_warnings(action="ignore"),
        ):
            torch.default_generator.manual_seed(0)
            yield
    finally:
        transformers_logging.set_verbosity(verbosity)


def _miniature(config: Any) -> Any:
    small, heads = deepcopy(config), config.num_attention_heads
    for name, value in vars(config).items():
        for pattern, size in _SMALL.items():
            if value and re.fullmatch(pattern, name):
                setattr(small, name, size)
    # Heads keep their width, on which the rotary settings depend.
    small.num_attention_heads = 2
    small.hidden_size = 2 * (getattr(config, "head_dim", None) or config.hidden_size // heads)
    if key_heads := vars(config).get("num_key_value_heads"):
        small.num_key_value_heads = 1 if key_heads < heads else 2
    vars(small).pop("quantization_config", None)
    small._experts_implementation = small._attn_implementation = "eager"

    with torch.device("meta"):
        if AutoModelForCausalLM.from_config(deepcopy(small)).num_parameters() > MAX_PARAMETERS:
            raise ValueError("its configuration could not be made small")
    model = AutoModelForCausalLM.from_config(small, dtype=torch.float32).eval()
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):  # A state that fades slowly shows where it came from.
            weight.fill_(-2.0)
        elif weight.ndim == 1:  # Gains and biases start at 1 or 0, where a fault would not show.
            weight.add_(torch.randn_like(weight), alpha=0.2)
        else:
            weight.normal_(std=0.5 * weight.shape[-1] ** -0.5)
    model.get_input_embeddings().weight.normal_(std=0.3)
    return model

"""Reading a model's files through transformers, with its failures turned into clear errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging as transformers_logging

from probekit.engine.devices import placement
from probekit.engine.hub import ModelSource
from probekit.errors import ProbekitError


def load_description(source: ModelSource, trust_remote_code: bool) -> tuple[Any, Any]:
    """Load the configuration and the tokenizer."""
    if source.loaded:
        return source.loaded.module.config, source.loaded.tokenizer
    options: dict[str, Any] = {
        "revision": source.commit,
        "local_files_only": source.offline,
        "trust_remote_code": trust_remote_code,
    }
    with _loading(source.name):
        config = AutoConfig.from_pretrained(source.name, **options)
        tokenizer = AutoTokenizer.from_pretrained(source.name, **options)
    if not tokenizer.encode("a", add_special_tokens=False):
        raise ProbekitError(f"The model {source.name} has no tokenizer files.")
    return config, tokenizer


def load_weights(
    source: ModelSource, dtype: str, devices: Sequence[torch.device], trust_remote_code: bool
) -> Any:
    """Load a model that the engine may change."""
    if source.loaded:
        return source.loaded.placed(dtype, devices)
    with _loading(source.name):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            source.name,
            revision=source.commit,
            local_files_only=source.offline,
            trust_remote_code=trust_remote_code,
            dtype=getattr(torch, dtype),
            adapter_kwargs={"local_files_only": source.offline},
            use_safetensors=True,
            output_loading_info=True,
            **placement(devices),
        )
    module, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise ProbekitError(
            f"The model {source.name} lacks {len(missing)} of its weights, such as {missing[0]}."
        )
    if "disk" in (getattr(module, "hf_device_map", None) or {}).values():
        raise ProbekitError(f"The model {source.name} does not fit on the devices named. Name more.")
    return module


def without_weights(config: Any, trust_remote_code: bool) -> Any:
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    had_bars = transformers_logging.is_progress_bar_enabled()
    verbosity = transformers_logging.get_verbosity()
    # Downloads keep their bars; the loader's report is replaced by our own errors.
    transformers_logging.set_verbosity_error()
    transformers_logging._tqdm_active = False
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise ProbekitError(f"The model {name} does not fit in the GPU's memory.") from error
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise ProbekitError(
                f"The model {name} runs code of its own. Add --trust-remote-code to allow it."
            ) from error
        cause = str(error).strip().partition("\n")[0]
        raise ProbekitError(f"Cannot load the model {name}: {cause}") from error
    finally:
        transformers_logging.set_verbosity(verbosity)
        transformers_logging._tqdm_active = had_bars

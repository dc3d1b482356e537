"""Reading a model's files through transformers, with its failures turned into clear errors."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import find_adapter_config_file
from transformers.utils import logging as transformers_logging

from probekit.engine import quantisation
from probekit.engine.devices import placement
from probekit.engine.hub import ModelSource
from probekit.errors import ProbekitError
from probekit.progress import warn


def load_description(source: ModelSource, trust_remote_code: bool) -> tuple[Any, Any]:
    """Load the configuration and the tokenizer."""
    if source.loaded:
        return source.loaded.module.config, source.loaded.tokenizer
    options = _options(source, trust_remote_code)
    with _loading(source.name):
        config = AutoConfig.from_pretrained(source.name, **options)
        tokenizer = AutoTokenizer.from_pretrained(source.name, **options)
    if not tokenizer.encode("a", add_special_tokens=False):
        raise ProbekitError(f"The model {source.name} has no tokenizer files.")
    return config, tokenizer


def load_weights(
    source: ModelSource,
    dtype: str,
    devices: Sequence[torch.device],
    trust_remote_code: bool,
    quantised: bool = False,
) -> Any:
    """Load a model that the engine may change. FP8 and MXFP4 weights are expanded, unless `quantised`."""
    if source.loaded:
        module = source.loaded.placed(dtype, devices)
    else:
        module = _from_files(source, dtype, devices, trust_remote_code, quantised)
        quantisation.keep_as_stored(module)
    quantisation.refuse_gradients(module)
    return module


def _from_files(
    source: ModelSource, dtype: str, devices: Sequence[torch.device], trust_remote_code: bool, quantised: bool
) -> Any:
    options = _options(source, trust_remote_code)
    with _loading(source.name), _without_adapter(source) as location:
        config = AutoConfig.from_pretrained(source.name, **options)
        if quantisation.method_of(config):
            options["config"] = quantisation.for_loading(config, source.name, quantised)
        settings = quantisation.settings_of(config)
        if settings.get("quant_method") == "fp8" and not settings.get("weight_block_size"):
            # One scale for each matrix, which older tools save under another name.
            options["key_mapping"] = {r"\.weight_scale$": ".weight_scale_inv"}
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            location,
            dtype=getattr(torch, dtype),
            adapter_kwargs={"local_files_only": source.offline},
            use_safetensors=True,
            output_loading_info=True,
            **options,
            **placement(devices),
        )
    module, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise ProbekitError(
            f"The model {source.name} lacks {len(missing)} of its weights, such as {missing[0]}."
        )
    if scales := sorted(
        key for key in report["unexpected_keys"] if re.search(r"weight_scale|\.scales$", key)
    ):
        raise ProbekitError(
            f"The model {source.name} is quantised in a way that its config.json does not declare: "
            f"transformers would ignore {scales[0]}. Use an unquantised copy."
        )
    if settings and not quantised and dtype == "float32":
        for weight in module.parameters():  # Older transformers expand to bfloat16, whatever was asked.
            weight.data = weight.data.float() if weight.dtype == torch.bfloat16 else weight.data
    module.name_or_path = module.config.name_or_path = source.name
    if "disk" in (getattr(module, "hf_device_map", None) or {}).values():
        raise ProbekitError(f"The model {source.name} does not fit on the devices named. Name more.")
    return module


def _options(source: ModelSource, trust_remote_code: bool) -> dict[str, Any]:
    return {
        "revision": source.commit,
        "local_files_only": source.offline,
        "trust_remote_code": trust_remote_code,
    }


@contextmanager
def _without_adapter(source: ModelSource) -> Iterator[str]:
    """Yield where to load from. transformers would add an adapter left beside weights that already hold it."""
    where: dict[str, Any] = {"revision": source.commit, "local_files_only": source.offline}
    if find_adapter_config_file(source.name, **where) is None:
        yield source.name
        return
    folder = Path(source.name)
    if source.commit:
        folder = Path(
            snapshot_download(source.name, allow_patterns=["*.safetensors", "*.json", "*.py"], **where)
        )
    files = [path for path in folder.iterdir() if not path.name.startswith("adapter_")]
    if not any(path.suffix == ".safetensors" for path in files):
        raise ProbekitError(
            f"{source.name} holds an adapter, and no model's weights. Pass it as the adapter, with its "
            "base as the model."
        )
    warn(
        f"{source.name} holds an adapter beside its weights, which are taken to have it merged in already. "
        "If they do not, pass it as the adapter too."
    )
    with TemporaryDirectory(prefix="probekit-") as links:
        for path in files:
            Path(links, path.name).symlink_to(path.absolute())
        yield links


def tell_of_experts(module: Any, what: str) -> None:
    """Warn, once for a model, that `what` does not reach experts whose weights are stacked in one tensor."""
    stacked = any(
        name.endswith("experts") and not any(isinstance(inner, nn.Linear) for inner in part.modules())
        for name, part in module.named_modules()
    )
    told = vars(module).setdefault("_told_of_experts", set())
    if stacked and what not in told:
        told.add(what)
        warn(
            f"{what} reaches the attention and any dense or shared layers of {module.name_or_path}, and not "
            "its routed experts, which hold most of its weights."
        )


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
    except (OSError, ImportError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise ProbekitError(
                f"The model {name} runs code of its own. Add --trust-remote-code to allow it."
            ) from error
        cause = str(error).strip().partition("\n")[0]
        raise ProbekitError(f"Cannot load the model {name}: {cause}") from error
    finally:
        transformers_logging.set_verbosity(verbosity)
        transformers_logging._tqdm_active = had_bars

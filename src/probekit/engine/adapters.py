"""LoRA adapters as plain PEFT folders: making, checking, attaching and saving them."""

import json
import warnings
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import has_offloaded_params
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from peft.utils import set_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from probekit.errors import ProbekitError
from probekit.progress import warn
from probekit.storage.keys import files_digest

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"


def adapter_digest(folder: Path) -> str:
    for name in (CONFIG_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise ProbekitError(f"{folder} is not a PEFT adapter in safetensors: it has no {name}.")
    return files_digest([folder / CONFIG_FILE, folder / WEIGHTS_FILE])


def attach_new(network: Any, targets: list[str], rank: int, alpha: int, seed: int) -> PeftModel:
    config = LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=alpha, target_modules=targets)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return _wrap(network, config)


def attach_saved(network: Any, folder: Path) -> PeftModel:
    """Attach an adapter, trainable, or raise. PEFT alone would only warn, and the base model would run."""
    try:
        config = PeftConfig.from_pretrained(str(folder))
        saved = load_file(folder / WEIGHTS_FILE)
    except (SafetensorError, ValueError, TypeError, KeyError) as error:
        raise ProbekitError(
            f"The adapter in {folder} is damaged ({error}). Restore it, or delete it to train afresh."
        ) from error
    _check_detachable(config, folder)
    made_for = config.base_model_name_or_path
    misfit = f"The adapter in {folder} does not fit {network.name_or_path} (it was made for {made_for})"
    config.inference_mode, config.base_model_name_or_path = False, None
    try:
        adapted = _wrap(network, config)
    except ValueError as error:
        raise ProbekitError(f"{misfit}: {error}") from error
    expected = _weights(adapted)
    for name in sorted(expected.keys() | saved.keys()):
        if name not in saved or name not in expected or saved[name].shape != expected[name].shape:
            adapted.unload()
            fault = "is missing" if name not in saved else "has no place of its shape in the model"
            raise ProbekitError(f"{misfit}: {name} {fault}.")
    _materialise(adapted)
    set_peft_model_state_dict(adapted, saved)
    if made_for and Path(made_for).name.casefold() != Path(network.name_or_path).name.casefold():
        warn(
            f"The adapter in {folder} was made for {made_for}, and is being run on {network.name_or_path}. "
            "If these are not the same weights, the results mean nothing."
        )
    return adapted


def save_adapter(adapted: PeftModel, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: weight.detach().cpu().contiguous() for name, weight in _weights(adapted).items()}
    try:
        save_file(weights, folder / WEIGHTS_FILE, metadata={"format": "pt"})
    except SafetensorError as error:
        raise ProbekitError(f"Cannot write {folder / WEIGHTS_FILE}: {error}") from error
    # Sorted, so that equal adapters have equal bytes and the stages after them are reused.
    config = adapted.peft_config["default"].to_dict() | {"inference_mode": True}
    (folder / CONFIG_FILE).write_text(json.dumps(config, indent=2, sort_keys=True, default=sorted))


def _materialise(adapted: PeftModel) -> None:
    """A layer that waits in host memory has no device, and PEFT would leave its adapter without weights."""
    for layer in adapted.modules():
        if isinstance(layer, LoraLayer) and has_offloaded_params(base := layer.get_base_layer()):
            hook: Any = base._hf_hook
            for part in layer.children():
                if part is not base:
                    part.to_empty(device=hook.execution_device)


def _weights(adapted: PeftModel) -> dict[str, torch.Tensor]:
    return dict(get_peft_model_state_dict(adapted, save_embedding_layers=False))


def _check_detachable(config: Any, folder: Path) -> None:
    """One base model serves every adapter in turn, so none may leave a mark on its weights."""
    if not isinstance(config, LoraConfig):
        raise ProbekitError(f"The adapter in {folder} is not a LoRA adapter. Merge it, and pass the model.")
    plain_start = config.init_lora_weights in (True, False, "gaussian", "eva", "orthogonal")
    if config.modules_to_save or config.trainable_token_indices or config.bias != "none" or not plain_start:
        raise ProbekitError(
            f"The adapter in {folder} also changes weights of the base model. Merge it with PEFT's "
            "merge_and_unload, and pass the result as the model."
        )


def _wrap(network: Any, config: Any) -> PeftModel:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="fan_in_fan_out")  # PEFT sets it rightly for GPT-2.
        adapted = get_peft_model(network, config)
    assert isinstance(adapted, PeftModel)
    return adapted

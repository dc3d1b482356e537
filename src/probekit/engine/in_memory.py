"""A model that its user has already loaded.

The engine changes the modules that it runs, so it runs copies of them, built round the user's own tensors.
Nothing writes to those tensors. A PEFT model is taken apart into a base and an adapter, as if both were named.
"""

import copy
import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FunctionType
from typing import Any

import torch
from accelerate.utils import align_module_device
from peft import LoraConfig, PeftMixedModel, PeftModel, get_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import AuxiliaryTrainingWrapper, ModulesToSaveWrapper
from torch import Tensor, nn
from transformers import PreTrainedModel

from probekit.engine.adapters import write_adapter
from probekit.engine.quantisation import keep_as_stored
from probekit.errors import ProbekitError
from probekit.storage.keys import digest

_LIBRARIES = ("transformers.", "peft.", "accelerate.", "nnsight.")
# What a configuration says of how the model was loaded or last trained, and not of what it computes.
_INCIDENTAL = ("_name_or_path", "transformers_version", "use_cache", "architectures")
_HASHING_THREADS = 4
_SAMPLE_TEXT = "The quick brown fox jumps over the lazy dog."


class LoadedModel:
    """A private view of a `(model, tokenizer)` pair: `module` has no adapter, and `adapter` is its folder."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.tokenizer = copy.deepcopy(tokenizer)  # A call resets a tokenizer's padding and truncation.
        self.module = sharing_weights(_unwrapped(model)).eval()
        self.adapter: Path | None = None
        if (name := _active_adapter(self.module)) is not None:
            self._scratch = TemporaryDirectory(prefix="probekit-")
            self.adapter = Path(self._scratch.name, "adapter")
            _export_adapter(self.module, name, self.adapter)
        _remove_adapters(self.module)
        _reset_for_inference(self.module)
        keep_as_stored(self.module)

    @property
    def dtype(self) -> str:
        return str(self.module.dtype).removeprefix("torch.")

    @property
    def devices(self) -> tuple[torch.device, ...]:
        """Where the model is, starting with the device that takes its inputs."""
        hooks: list[Any] = [getattr(part, "_hf_hook", None) for part in self.module.modules()]
        used = [
            hook.execution_device for hook in hooks if getattr(hook, "execution_device", None) is not None
        ]
        used += [weight.device for weight in self.module.parameters() if not weight.is_meta]
        return tuple(dict.fromkeys(map(torch.device, used)))

    def digest(self) -> str:
        """Hash every weight, the configuration and the tokenizer, and what the user's own hooks do."""
        with ThreadPoolExecutor(_HASHING_THREADS) as pool:
            weights = list(pool.map(_hash_own_tensors, self.module.modules()))
        config = {key: value for key, value in self.module.config.to_dict().items() if key not in _INCIDENTAL}
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if backend is not None:
            backend.no_padding()
            backend.no_truncation()
        vocabulary = backend.to_str() if backend is not None else self.tokenizer.get_vocab()
        ends = self.tokenizer.eos_token_id, self.module.generation_config.eos_token_id
        settings = repr(config), vocabulary, self.tokenizer.chat_template, ends
        classes = [f"{name} {type(part).__name__}" for name, part in self.module.named_modules()]
        return digest(weights, classes, settings, self._effect_of_hooks())

    @torch.no_grad()
    def _effect_of_hooks(self) -> str | None:
        """Code cannot be hashed, so a model with hooks is also known by its logits on one sentence."""
        origins = [getattr(hook, "__module__", None) or "" for hook in _hooks(self.module)]
        if all(origin.startswith(_LIBRARIES) for origin in origins):
            return None
        tokens = torch.tensor([self.tokenizer.encode(_SAMPLE_TEXT)], device=self.devices[0])
        return _hash_tensor(self.module(input_ids=tokens, use_cache=False).logits)

    def placed(self, dtype: str, devices: Sequence[torch.device]) -> Any:
        """Return a new copy for the engine. It takes memory only if its dtype or device differs."""
        module, moves = sharing_weights(self.module), set(devices) != set(self.devices)
        if not moves and dtype == self.dtype:
            return module
        is_dispatched = any(hasattr(part, "_hf_hook") for part in module.modules())
        if len(devices) > 1 or is_dispatched or getattr(module, "is_quantized", False):
            raise ProbekitError(
                "A loaded model cannot be spread over devices, and one that is quantised or already spread "
                "runs only as it is. Leave out dtype and the devices, or pass the model's name."
            )
        if dtype != self.dtype:
            for weight in module.parameters():  # Not buffers: rotary frequencies must stay in float32.
                weight.data = weight.data.to(devices[0], getattr(torch, dtype))
        return module.to(devices[0])


def sharing_weights(module: nn.Module) -> Any:
    """Copy a module's structure and configuration. The copy's parameters are new, but share their storage."""
    memo: dict[int, Any] = {id(hook): hook for hook in _hooks(module)}
    for part in module.modules():
        for value in (*part._buffers.values(), *vars(part).values()):
            if isinstance(value, Tensor):
                memo[id(value)] = value.detach()
        if (offloaded := getattr(getattr(part, "_hf_hook", None), "weights_map", None)) is not None:
            memo[id(offloaded)] = offloaded
    for weight in module.parameters():
        if issubclass(type(weight), nn.Parameter):  # bitsandbytes keeps its scales on a subclass.
            memo[id(weight)] = Tensor._make_subclass(type(weight), weight.data, False)
            vars(memo[id(weight)]).update(vars(weight))
        else:
            memo[id(weight)] = nn.Parameter(weight.detach(), requires_grad=False)
    try:
        return copy.deepcopy(module, memo)
    except (TypeError, RuntimeError) as error:
        raise ProbekitError(
            f"The loaded model holds something that cannot be copied ({error}). Save it, and pass the folder."
        ) from error


def _hooks(module: nn.Module) -> Iterator[Any]:
    for part in module.modules():
        yield from (*part._forward_pre_hooks.values(), *part._forward_hooks.values())


def _unwrapped(model: Any) -> PreTrainedModel:
    model = getattr(model, "_orig_mod", model)  # From torch.compile.
    if isinstance(model, PeftModel) and model.active_peft_config.is_prompt_learning:
        raise ProbekitError("The loaded model's adapter is a learned prompt, which probekit cannot run.")
    if isinstance(model, PeftModel | PeftMixedModel):
        return _unwrapped(model.base_model.model)
    if not isinstance(model, PreTrainedModel) or model.get_output_embeddings() is None:
        raise ProbekitError(
            f"A {type(model).__name__} does not predict tokens. Load it with AutoModelForCausalLM."
        )
    if model.config.is_encoder_decoder or not model.can_generate():
        raise ProbekitError(f"A {type(model).__name__} is not a causal language model.")
    if any(weight.is_meta for weight in model.parameters()) and not hasattr(model, "_hf_hook"):
        raise ProbekitError("The loaded model is on the meta device, so it has no weights.")
    return model


def _active_adapter(module: Any) -> str | None:
    """Name the adapter that a forward pass would add. One that is switched off or merged adds nothing."""
    layers = [part for part in module.modules() if isinstance(part, BaseTunerLayer)]
    if any(layer.merged and layer.disable_adapters for layer in layers):
        raise ProbekitError("The loaded model's adapter is both merged and disabled. Call unmerge_adapter().")
    live = [layer for layer in layers if not layer.disable_adapters and not layer.merged]
    names = sorted({name for layer in live for name in layer.active_adapters})
    if len(names) > 1:
        raise ProbekitError(
            f"The loaded model has {len(names)} active adapters ({', '.join(names)}). Choose one with "
            "set_adapter, or combine them with add_weighted_adapter."
        )
    return names[0] if names else None


def _export_adapter(module: Any, name: str, folder: Path) -> None:
    config = module.peft_config[name]
    for layer in module.modules():
        if isinstance(layer, LoraLayer) and name in layer.lora_B:
            scale = layer.scaling[name]
            layer.set_scale(name, 1.0)
            if scale != layer.scaling[name]:  # It was rescaled in memory, which no saved setting says.
                up = layer.lora_B[name].weight
                up.data = up.data * (scale / layer.scaling[name])
    weights = get_peft_model_state_dict(module, adapter_name=name, save_embedding_layers=False)
    config.base_model_name_or_path = None
    if isinstance(config, LoraConfig):  # What these settings do to the base has been done to it already.
        config.init_lora_weights, config.layer_replication = True, None
    write_adapter(config, {f"base_model.model.{key}": value for key, value in weights.items()}, folder)


def _remove_adapters(module: Any) -> None:
    """A merged adapter is not attached again, so the modules that it replaces whole stay replaced."""
    merged = any(isinstance(part, BaseTunerLayer) and part.merged for part in module.modules())
    for part in list(module.modules()):
        for name, child in part.named_children():
            if isinstance(child, AuxiliaryTrainingWrapper):
                keep = merged and isinstance(child, ModulesToSaveWrapper)
                child = child.unload_and_optionally_merge_module(keep, safe_merge=False, adapter_names=None)
            setattr(part, name, child.get_base_layer() if isinstance(child, BaseTunerLayer) else child)
    vars(module).pop("peft_config", None)
    vars(module).pop("_hf_peft_config_loaded", None)


def _reset_for_inference(module: Any) -> None:
    for part in module.modules():
        if "_original_forward" in vars(part):  # Accelerate's autocast, which a Trainer leaves behind.
            part.forward = vars(part).pop("_original_forward")
        if isinstance(vars(part).get("forward"), FunctionType):
            # It would still call the user's modules, and pass over our adapters and hooks.
            raise ProbekitError(
                f"The forward method of the loaded model's {type(part).__name__} has been replaced. "
                "Use a forward hook for that change, or pass the model without it."
            )
        vars(part).pop("_compiled_call_impl", None)
        if getattr(part, "gradient_checkpointing", False):
            part.gradient_checkpointing = False
    if getattr(module, "_require_grads_hooks", None):
        module.disable_input_require_grads()
    if module.config._attn_implementation not in ("eager", "sdpa"):  # The others ignore a packed row's mask.
        module.set_attn_implementation("sdpa" if module._supports_sdpa else "eager")


def _hash_own_tensors(part: nn.Module) -> dict[str, str]:
    with align_module_device(part):  # It may be waiting in host memory.
        tensors = dict(part.named_parameters(recurse=False)) | dict(part.named_buffers(recurse=False))
        for name, weight in list(tensors.items()):
            if (state := getattr(weight, "quant_state", None)) is not None:
                tensors[f"{name}.scales"] = state.absmax
        return {name: _hash_tensor(tensor) for name, tensor in tensors.items()}


def _hash_tensor(tensor: Tensor) -> str:
    raw = tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
    return f"{tensor.dtype}{tuple(tensor.shape)}{hashlib.sha256(raw.data).hexdigest()}"

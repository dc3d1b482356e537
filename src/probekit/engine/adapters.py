"""LoRA adapters as plain PEFT folders: making, attaching, checking and saving them.

PEFT does the loading, with its own renaming of keys. What it then hands to the model is checked here, since
PEFT only warns of a misfit, and the base model would run.
"""

import copy
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import torch
from accelerate.utils import align_module_device, has_offloaded_params
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from peft.utils import AuxiliaryTrainingWrapper
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from probekit.engine import families
from probekit.engine.devices import host_copies
from probekit.engine.hub import CONFIG_FILE as CONFIG_FILE
from probekit.engine.hub import WEIGHTS_FILE as WEIGHTS_FILE
from probekit.engine.hub import find_adapter
from probekit.engine.loading import tell_of_experts
from probekit.errors import ProbekitError
from probekit.progress import warn
from probekit.storage.files import follow_umask
from probekit.storage.keys import files_digest

ADAPTER_NAME, _FROZEN = "default", "frozen"
_PREFIX = "base_model.model."
_MERGE = "Merge it with PEFT's merge_and_unload, and pass the result as the model."
# Text never passes through these parts of a model, so an adapter's weights for them change nothing.
_NOT_FOR_TEXT = re.compile(r"(^|\.)(vision|visual|audio|multi_modal|embed_vision|embed_audio)\w*\.")


class _Misfit(Exception):
    """The adapter's weights do not match the model. The message says how."""


class AttachedAdapter(PeftModel):
    """An adapter on a base model. One base serves every adapter in turn, so `unload` undoes every change."""

    def __init__(self, network: Any, config: Any, name: str = ADAPTER_NAME) -> None:
        children = [(part, dict(part._modules)) for part in network.modules()]
        fixed = list(network.parameters())
        try:
            with _preparing(network, config):
                super().__init__(network, config, name)
        except BaseException:
            _restore(network, children)
            raise
        finally:
            for weight in fixed:
                weight.requires_grad_(False)
        self._children, self._fixed = children, set(map(id, fixed))
        self._set_aside: list[tuple[Tensor, Tensor]] = []

    def add_above(self, config: Any) -> None:
        """Freeze what is attached, and add a trainable adapter that runs together with it."""
        fixed = list(self.parameters())
        with _preparing(self.get_base_model(), config):
            self.add_adapter(ADAPTER_NAME, config)
        tuner: Any = self.base_model
        tuner.set_adapter([_FROZEN, ADAPTER_NAME])
        for weight in fixed:
            weight.requires_grad_(False)
        self._fixed = set(map(id, fixed))

    def replaced_weights(self) -> dict[str, Tensor]:
        """Return the weights of the base that the adapter's file replaces, such as a trained bias."""
        replaced = {id(weight) for weight, _ in self._set_aside}
        return {name: weight for name, weight in self.named_parameters() if id(weight) in replaced}

    @property
    def own_config(self) -> Any:
        return self.peft_config[ADAPTER_NAME]

    @property
    def is_plain(self) -> bool:
        """Whether it only adds LoRA layers beside the model's own weights."""
        return not self._set_aside and not any(
            one.modules_to_save or one.trainable_token_indices or one.target_parameters or one.bias != "none"
            for one in cast(dict[str, LoraConfig], self.peft_config).values()
        )

    @property
    def own_bytes(self) -> int:
        return sum(weight.nbytes for name, weight in self.named_parameters() if ".lora_" in name)

    def trainable(self) -> dict[str, Tensor]:
        """Return the weights that training would change, by their names in the adapter's file."""
        return {_PREFIX + _as_saved(name): w for name, w in self.named_parameters() if w.requires_grad}

    def unload(self) -> Any:
        while self._set_aside:
            weight, own = self._set_aside.pop()
            weight.data = own
        network = self.get_base_model()
        self.zero_grad()
        self._unloaded = [(part, dict(part._modules)) for part, _ in self._children], self.peft_config
        _restore(network, self._children)
        return network

    def put_back(self) -> None:
        """Undo `unload`, for an adapter that `is_plain`."""
        children, configs = self._unloaded
        for part, own in children:
            part._modules.update(own)
        vars(self.get_base_model())["peft_config"] = configs

    def load_checked(self, saved: Mapping[str, Tensor], name: str) -> None:
        """Load the weights through PEFT, or raise `_Misfit`."""
        hook = self.register_load_state_dict_pre_hook(lambda _, arriving, *__: self._check(arriving))
        try:
            set_peft_model_state_dict(self, dict(saved), name)
        except KeyError as error:
            raise _Misfit(f"{error.args[0]} is missing") from error
        finally:
            hook.remove()

    def _check(self, arriving: dict[str, Tensor]) -> None:
        for name in list(filter(_NOT_FOR_TEXT.search, arriving)):
            del arriving[name]
        places = dict(self.named_parameters(remove_duplicate=False))
        filled = {id(places[name]) for name in arriving if name in places} | self._fixed
        for name, weight in places.items():
            if id(weight) not in filled and not _NOT_FOR_TEXT.search(name):
                raise _Misfit(f"{_as_saved(name)} is missing")
        for name, values in list(arriving.items()):
            if name not in places:
                raise _Misfit(f"the model has no place for {_as_saved(name)}")
            if values.shape != places[name].shape:
                shapes = f"{tuple(values.shape)}, where the model takes {tuple(places[name].shape)}"
                raise _Misfit(f"{_as_saved(name)} has the shape {shapes}")
            if id(places[name]) in self._fixed and not self._make_way(name, values):
                del arriving[name]

    def _make_way(self, name: str, values: Tensor) -> bool:
        """Set a base weight aside if `values` differ from it. PEFT saves a targeted embedding even if not."""
        owner = self.get_submodule(name.rpartition(".")[0])
        with align_module_device(owner):
            own = self.get_parameter(name).data
        if not own.is_meta and torch.equal(own, values.to(own)):
            return False
        if has_offloaded_params(owner):
            raise ProbekitError(f"The adapter replaces {_as_saved(name)}, which waits on the CPU. {_MERGE}")
        self._set_aside.append((self.get_parameter(name), own))
        self.get_parameter(name).data = torch.empty_like(own)
        return True


def adapter_digest(folder: Path) -> str:
    folder = find_adapter(folder)
    return files_digest([folder / CONFIG_FILE, folder / WEIGHTS_FILE])


def attach_new(
    network: Any, targets: list[str], rank: int, alpha: int, seed: int, frozen: Path | None = None
) -> AttachedAdapter:
    """Attach a fresh adapter. `frozen` is a saved one that runs beneath it, and is not trained."""
    config = LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=alpha, target_modules=targets)
    tell_of_experts(network, "A new LoRA adapter")
    beneath = _attach_folder(network, frozen, _FROZEN) if frozen else None
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        if beneath is None:
            return AttachedAdapter(network, config)
        beneath.add_above(config)
    return beneath


def attach_saved(network: Any, folder: Path, frozen: Path | None = None) -> AttachedAdapter:
    """Attach a saved adapter, trainable and above any `frozen` one, or raise and leave the model as it was."""
    if frozen is None:
        return _attach_folder(network, folder, ADAPTER_NAME)
    (config, saved), adapted = read_adapter(folder), _attach_folder(network, frozen, _FROZEN)
    try:
        with torch.random.fork_rng(devices=[]):
            adapted.add_above(config)
        _materialise(adapted, ADAPTER_NAME)
        adapted.load_checked(saved, ADAPTER_NAME)
    except (_Misfit, ValueError) as error:
        adapted.unload()
        raise ProbekitError(
            f"The adapter in {folder} does not fit above that in {frozen}: {error}."
        ) from error
    return adapted


def _attach_folder(network: Any, folder: Path, adapter_name: str) -> AttachedAdapter:
    config, saved = read_adapter(folder)
    made_for, name = config.base_model_name_or_path, network.name_or_path
    try:
        try:
            adapted = _attach(network, copy.deepcopy(config), saved, adapter_name)
        except _Misfit:
            if (moved := _under_our_names(network, config, saved)) is None:
                raise
            adapted = _attach(network, *moved, adapter_name)
    except _Misfit as misfit:
        raise ProbekitError(
            f"The adapter in {folder} does not fit {name}: {misfit}. It was made for "
            f"{made_for or 'a model that it does not name'}; pass that model. If that is this one, and "
            f"training changed its vocabulary or layers: {_MERGE[0].lower()}{_MERGE[1:]}"
        ) from misfit
    if made_for and name and Path(made_for).name.casefold() != Path(name).name.casefold():
        warn(
            f"The adapter in {folder} was made for {made_for}, and is being run on {name}. "
            "If these are not the same weights, the results mean nothing."
        )
    return adapted


def save_adapter(adapted: PeftModel, folder: Path) -> None:
    weights = dict(get_peft_model_state_dict(adapted, save_embedding_layers=False))
    if isinstance(adapted, AttachedAdapter):
        weights |= adapted.replaced_weights()
    write_adapter(adapted.peft_config[ADAPTER_NAME], weights, folder)


def write_adapter(config: Any, weights: Mapping[str, Tensor], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    apart = {name: weight.contiguous() for name, weight in host_copies(weights).items()}
    try:
        save_file(apart, folder / WEIGHTS_FILE, metadata={"format": "pt"})
    except SafetensorError as error:
        raise ProbekitError(f"Cannot write {folder / WEIGHTS_FILE}: {error}") from error
    follow_umask(folder / WEIGHTS_FILE)
    (folder / CONFIG_FILE).write_text(config_text(config))


def config_text(config: Any) -> str:
    # Sorted, so that equal adapters have equal bytes and the stages after them are reused.
    return json.dumps(config.to_dict() | {"inference_mode": True}, indent=2, sort_keys=True, default=sorted)


def read_adapter(folder: Path) -> tuple[Any, dict[str, Tensor]]:
    try:
        config, saved = PeftConfig.from_pretrained(str(folder)), load_file(folder / WEIGHTS_FILE)
    except (SafetensorError, ValueError, TypeError, KeyError) as error:
        raise ProbekitError(
            f"The adapter in {folder} is damaged ({error}). Restore it, or delete it to train afresh."
        ) from error
    _check_supported(config, folder)
    return config, saved


def _check_supported(config: Any, folder: Path) -> None:
    if config.is_prompt_learning:
        cause = "is a learned prompt, and probekit runs only LoRA adapters and merged models."
    elif type(config) is not LoraConfig:
        cause = f"is of the kind {config.peft_type.value}, not LoRA. {_MERGE}"
    elif config.layer_replication:
        cause = f"uses layer_replication, which changes the base model's depth. {_MERGE}"
    elif config.alora_invocation_tokens:
        cause = (
            "is an activated LoRA (aLoRA), which acts only after its invocation tokens. probekit shares "
            "tokens between rows and cannot run that; use an adapter without alora_invocation_tokens."
        )
    elif config.init_lora_weights not in (True, False, "gaussian", "eva", "orthogonal"):
        cause = f"was started by {config.init_lora_weights}, which changes the base model's weights. {_MERGE}"
    else:
        return
    raise ProbekitError(f"The adapter in {folder} {cause}")


def _attach(network: Any, config: Any, saved: Mapping[str, Tensor], name: str) -> AttachedAdapter:
    blocks = families.blocks_path(network)
    try:
        with torch.random.fork_rng(devices=[]):
            adapted = AttachedAdapter(network, config, name)
    except (ValueError, TypeError) as error:
        raise _Misfit(" ".join(str(error).split())[:300].rstrip(".")) from error
    try:
        for path, part in network.get_submodule(blocks).named_modules(prefix=blocks):
            if isinstance(part, AuxiliaryTrainingWrapper):  # The fused kernels would pass over it.
                raise ProbekitError(f"The adapter replaces the whole of {path} (modules_to_save). {_MERGE}")
        _materialise(adapted, name)
        adapted.load_checked(saved, name)
    except BaseException:
        adapted.unload()
        raise
    return adapted


def _under_our_names(
    network: Any, config: Any, saved: Mapping[str, Tensor]
) -> tuple[Any, dict[str, Tensor]] | None:
    """Rename an adapter that was trained on another class of this model, with or without a vision tower.

    The two differ only in the path to the decoder. Returns None where there is nothing to rename.
    """
    saved = {name: values for name, values in saved.items() if not _NOT_FOR_TEXT.search(name)}
    theirs = {found[1] for name in saved if (found := re.match(r"(.+?)\.\w+\.\d+\.", name))}
    ours = _PREFIX + families.blocks_path(network).rpartition(".")[0]
    if len(theirs) != 1 or theirs == {ours} or config.alpha_pattern or config.target_parameters:
        return None
    renamed = {re.sub(f"^{re.escape(*theirs)}(?=\\.)", ours, name): values for name, values in saved.items()}
    config = copy.deepcopy(config)
    config.target_modules = {
        name.removeprefix(_PREFIX).partition(".lora_")[0] for name in renamed if ".lora_" in name
    }
    config.layers_to_transform = config.layers_pattern = config.exclude_modules = None
    return config, renamed


def _materialise(adapted: PeftModel, name: str) -> None:
    """Give weights to the adapters of layers that wait in host memory, which PEFT leaves without any."""
    for layer in adapted.modules():
        if isinstance(layer, LoraLayer) and has_offloaded_params(base := layer.get_base_layer()):
            hook: Any = base._hf_hook
            for part in layer.children():
                if isinstance(part, torch.nn.ModuleDict) and name in part:
                    part[name].to_empty(device=hook.execution_device)


@contextmanager
def _preparing(network: Any, config: Any) -> Iterator[None]:
    config.inference_mode, config.base_model_name_or_path = False, network.name_or_path or None
    with warnings.catch_warnings():
        # PEFT sets the first rightly for GPT-2. The second is about merging, which is never done.
        warnings.filterwarnings("ignore", message="fan_in_fan_out|.*tie_word_embeddings")
        yield


def _restore(network: Any, children: list[tuple[Any, dict[str, Any]]]) -> None:
    for part, own in children:
        part._modules.update(own)
    vars(network).pop("peft_config", None)


def _as_saved(name: str) -> str:
    return name.removeprefix(_PREFIX).replace(f".{ADAPTER_NAME}", "").replace(f".{_FROZEN}", "")

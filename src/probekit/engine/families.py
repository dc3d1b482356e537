"""What the engine must know about an architecture: where its parts are, and how wide they are."""

from typing import Any

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from probekit.engine.choices import Site
from probekit.errors import ProbekitError

_ATTENTION_NAMES = ("self_attn", "attn", "linear_attn", "attention")
_DOWN_NAMES = ("down_proj", "c_proj", "dense_4h_to_h", "fc2")


def attention_window(config: Any, layer: int) -> int | None:
    """How far back a layer's attention sees; None is all the way."""
    kinds = getattr(config, "layer_types", None)
    return (
        getattr(config, "sliding_window", None) if not kinds or kinds[layer] == "sliding_attention" else None
    )


def is_recurrent(config: Any) -> bool:
    """Whether some layers carry a state along the row, in place of attending."""
    return "linear_attention" in (getattr(config.get_text_config(), "layer_types", None) or [])


def has_experts(config: Any) -> bool:
    return bool(getattr(config.get_text_config(), "num_experts_per_tok", None))


def has_attention_dropout(config: Any) -> bool:
    return any(getattr(config.get_text_config(), name, 0) for name in ("attention_dropout", "attn_pdrop"))


def site_width(config: Any, site: Site) -> int:
    text = config.get_text_config()
    if site != "down_proj":
        return int(text.hidden_size)
    declared = getattr(text, "intermediate_size", None) or getattr(text, "n_inner", None)
    return int(declared or 4 * text.hidden_size)


def blocks_path(network: Any) -> str:
    """The dotted path of the text decoder's blocks; a vision tower's are passed over."""
    depth = network.config.get_text_config().num_hidden_layers
    embedding = network.get_input_embeddings()
    for path, module in network.named_modules():
        if any(child is embedding for child in module.children()):
            for name, child in module.named_children():
                if isinstance(child, nn.ModuleList) and len(child) == depth:
                    return f"{path}.{name}".lstrip(".")
    raise ProbekitError(f"Cannot find the decoder blocks of a {network.config.model_type} model.")


def site_path(network: Any, blocks: str, layer: int, site: Site) -> str:
    """The module whose output is this site; for `down_proj`, the module whose input is."""
    path = f"{blocks}.{layer}"
    if site == "block":
        return path
    parts = dict(network.get_submodule(path).named_children())
    found = next(
        (name for name in (_ATTENTION_NAMES if site == "attention" else ["mlp"]) if name in parts), None
    )
    if found is None and "mixer" in parts:  # Nemotron-H: a block is either a token mixer or an MLP.
        is_mlp = hasattr(parts["mixer"], "down_proj") or hasattr(parts["mixer"], "experts")
        found = "mixer" if is_mlp == (site != "attention") else None
    if found is not None and site == "down_proj":
        found = next((f"{found}.{name}" for name in _DOWN_NAMES if hasattr(parts[found], name)), None)
    if found is None:
        raise ProbekitError(f"Layer {layer} of this {network.config.model_type} model has no {site} site.")
    return f"{path}.{found}"


def lora_targets(network: Any, blocks: str) -> list[str]:
    """Every projection in the decoder blocks, but for routers and those that Mamba's fused kernels skip."""
    targets = []
    for path, module in network.get_submodule(blocks).named_modules(prefix=blocks):
        parent, _, name = path.rpartition(".")
        if isinstance(module, nn.Linear | Conv1D) and name not in ("gate", "router"):
            in_mamba = "Mamba" in type(network.get_submodule(parent)).__name__
            if not (in_mamba and name == "out_proj"):
                targets.append(path)
    return targets


def hidden_states(output: Any) -> Tensor:
    """Modules return a tensor or a tuple that starts with one; on a tensor, [0] would be the first row."""
    states: Tensor = output[0] if isinstance(output, tuple | list) else output
    return states

"""Putting the fused kernels into a loaded model. Its modules, weights and hooks stay as they are."""

from functools import cache
from typing import Any

from torch import Tensor, nn

from probekit.engine import families
from probekit.engine.fast.attention import Tree, tree_attention
from probekit.engine.fast.pointwise import gated, rotated

# These share Llama's block. Gemma's norms add 1 to their weights, and its MLP has another activation.
_LIKE_LLAMA = frozenset({"llama", "mistral", "qwen2", "qwen3"})
_LIKE_GEMMA = frozenset({"gemma3", "gemma3_text"})


class _Attention:
    def forward(self: Any, hidden_states: Tensor, *args: Any, tree: Tree | None = None, **kwargs: Any) -> Any:
        if tree is None:  # Generation, which keeps keys and values.
            return super().forward(hidden_states, *args, **kwargs)  # type: ignore[misc]
        cos, sin = kwargs["position_embeddings"]
        q, k, v = (
            projection(hidden_states).view(hidden_states.shape[1], -1, self.head_dim)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = (
            rotated(q, cos, sin, *_head_norm(self, "q_norm")),
            rotated(k, cos, sin, *_head_norm(self, "k_norm")),
        )
        mixed = tree_attention(q, k, v, tree, self.scaling, self.tree_window)
        return self.o_proj(mixed.view(1, len(mixed), -1)), None


def _head_norm(attention: Any, name: str) -> tuple[Tensor | None, float]:
    if (norm := getattr(attention, name, None)) is None:
        return None, 0.0
    return (
        (norm.weight, norm.variance_epsilon)
        if isinstance(norm, _Norm)
        else (1 + norm.weight.float(), norm.eps)
    )


class _Mlp:
    def forward(self: Any, x: Tensor) -> Tensor:
        return self.down_proj(gated(self.gate_proj(x), self.up_proj(x)))


class _Norm:
    weight: Tensor
    variance_epsilon: float

    def forward(self, hidden_states: Tensor) -> Tensor:
        return nn.functional.rms_norm(hidden_states, self.weight.shape, self.weight, self.variance_epsilon)


def fuse_blocks(module: Any, blocks: str) -> bool:
    """Returns whether the architecture is one that is fused. Its passes then take a `tree`."""
    config, like_llama = module.config.get_text_config(), module.config.model_type in _LIKE_LLAMA
    if not (like_llama or module.config.model_type in _LIKE_GEMMA) or not families.can_pack(module.config):
        return False
    if config.attention_dropout or not type(module).__module__.startswith("transformers.models."):
        return False
    windows = families.attention_windows(module.config)
    kinds = getattr(config, "layer_types", None) or [*windows] * config.num_hidden_layers
    for block, kind in zip(module.get_submodule(blocks), kinds, strict=True):
        _mix_in(block.self_attn, _Attention)
        block.self_attn.tree_window = windows[kind]
        if like_llama and config.hidden_act == "silu":
            _mix_in(block.mlp, _Mlp)
    for part in module.modules():
        if like_llama and type(part).__name__.endswith("RMSNorm"):
            _mix_in(part, _Norm)
    return True


def tree_for(module: Any, blocks: str, ends: Tensor, positions: Tensor) -> Tree:
    return Tree.of(ends[0], positions[0], module.get_submodule(blocks)[0].self_attn.head_dim, module.dtype)


def _mix_in(module: nn.Module, mixin: type) -> None:
    module.__class__ = _mixed(mixin, type(module))  # type: ignore[arg-type]


@cache
def _mixed(mixin: type, original: type) -> type:
    return type(original.__name__, (mixin, original), {})

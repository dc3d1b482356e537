"""Tiny models of families that no list names: the exactness check has to admit them."""

import tiny
import torch
import transformers as hf

_SHAPE = tiny._SHAPE
_NO_HEAD_WIDTH = {name: value for name, value in _SHAPE.items() if name != "head_dim"}
CONFIGS = {
    "smollm3": lambda: hf.SmolLM3Config(**_SHAPE, no_rope_layer_interval=2),
    "gemma2": lambda: hf.Gemma2Config(
        **_SHAPE, query_pre_attn_scalar=8, attn_logit_softcapping=2.0, sliding_window=tiny.WINDOW
    ),
    "phi3": lambda: hf.Phi3Config(**_NO_HEAD_WIDTH, sliding_window=tiny.WINDOW, partial_rotary_factor=0.5),
    "olmo2": lambda: hf.Olmo2Config(**_SHAPE),
    "granite": lambda: hf.GraniteConfig(**_SHAPE, attention_multiplier=0.3, logits_scaling=2.0),
    "qwen3-moe": lambda: hf.Qwen3MoeConfig(
        **_SHAPE, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16
    ),
    "gpt-oss": lambda: hf.GptOssConfig(
        **_SHAPE, num_local_experts=4, num_experts_per_tok=2, sliding_window=tiny.WINDOW
    ),
}


def save_model(folder, family):
    """One of these or of `tiny`'s, with gains and biases moved from 1 and 0, where a fault would not show."""
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config((CONFIGS | tiny.CONFIGS)[family]())
    for name, weight in model.named_parameters():
        if "norm" in name or "bias" in name:
            weight.data += 0.3 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


def plain_model(folder):
    """Eager attention is the one that has every family's caps and sinks."""
    return hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


@torch.no_grad()
def greedy(model, prompt, limit, stops):
    """A plain model's reply, with no cache."""
    tokens = prompt.tolist()
    for _ in range(limit):
        if (token := int(model(input_ids=torch.tensor([tokens])).logits[0, -1].argmax())) in stops:
            break
        tokens.append(token)
    return tokens[len(prompt) :]

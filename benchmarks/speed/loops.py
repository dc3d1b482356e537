"""The rivals: caching as it is usually written, with transformers or nnsight and nothing of probekit's."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file


def chat(tokenizer: Any, *turns: tuple[str, str]) -> str:
    messages = [{"role": role, "content": content} for role, content in turns]
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


def batches(
    tokenizer: Any, texts: Sequence[str], size: int, by_length: bool, device: torch.device
) -> Iterator[tuple[list[int], Any]]:
    ids = tokenizer(list(texts), add_special_tokens=False).input_ids
    order = sorted(range(len(ids)), key=lambda row: -len(ids[row]) if by_length else row)
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        yield rows, tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="pt").to(device)


def cut_after(model: Any, layer: int) -> Any:
    decoder = model.model
    decoder.layers, decoder.norm = decoder.layers[: layer + 1], torch.nn.Identity()
    return decoder


@torch.no_grad()
def cache(
    model: Any, tokenizer: Any, texts: Sequence[str], layers: list[int], out: Path, kind: str, size: int = 8
) -> torch.Tensor:
    """Usual and nnsight: padded batches in file order. Tuned: sorted, on a model that `cut_after` has cut."""
    states = torch.empty(len(layers), len(texts), model.config.hidden_size, dtype=model.dtype)
    for rows, batch in batches(tokenizer, texts, size, kind == "tuned", model.device):
        last = batch.attention_mask.sum(dim=1) - 1
        if kind == "tuned":  # Right padding needs no mask, and without one attention is faster.
            del batch["attention_mask"]
        if kind == "nnsight":
            hidden = []
            with model.trace(**batch, use_cache=False):
                for layer in layers:
                    hidden.append(model.model.layers[layer].output)
        else:
            every = model(**batch, output_hidden_states=True, use_cache=False).hidden_states
            hidden = [every[layer + 1] for layer in layers]
        states[:, rows] = torch.stack([one[range(len(rows)), last] for one in hidden]).cpu()
    save_file({"states": states}, out)
    return states

"""A rival as a command, for commands.py: `rival.py usual|lmprobe MODEL QUESTIONS LAYERS OUT`."""

import json
import os
import sys
import time
from pathlib import Path

import loops
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

kind, name, data, listed, out = sys.argv[1:]
layers = list(map(int, listed.split(",")))
if kind == "lmprobe":
    os.environ["LMPROBE_CACHE_DIR"] = f"{out}.cache"
    from lmprobe import UnifiedCache

started = time.perf_counter()
tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
rows = [json.loads(line) for line in Path(data).read_text().splitlines()]
texts = [
    f"{loops.chat(tokenizer, ('user', row['question']))}Answer: {option}"
    for row in rows
    for option in row["options"]
]
if kind == "lmprobe":
    states, _ = UnifiedCache(name, layers, compute_perplexity=False, device="cpu").get_activations(texts)
    save_file({"states": states.view(len(texts), len(layers), -1).transpose(0, 1).contiguous()}, out)
else:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    loops.cache(model, tokenizer, texts, layers, Path(out), "usual")
print(time.perf_counter() - started)

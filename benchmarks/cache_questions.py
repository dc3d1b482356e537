"""Caching four-option questions: probekit against two plain transformers loops, on the same work.

    python benchmarks/cache_questions.py [--data DATA] [--questions 300]

Every contender starts from the model's name and a file of questions, and ends with a file of activations:
loading, tokenising and writing are all timed. Importing the libraries is not.
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import probekit

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def plain_loop(model_name: str, data: Path, layers: list[int], out: Path, tuned: bool) -> torch.Tensor:
    """Usual: padded batches of 8 in file order. Tuned: sorted, in batches of 32, with later layers removed."""
    tokenizer = AutoTokenizer.from_pretrained(model_name, padding_side="right")
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32).to(DEVICE).eval()
    texts = []
    for row in map(json.loads, data.read_text().splitlines()):
        chat = [{"role": "user", "content": row["question"]}]
        prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        texts += [f"{prompt}Answer: {option}" for option in row["options"]]
    order, size = list(range(len(texts))), 8
    if tuned:
        lengths = list(map(len, tokenizer(texts, add_special_tokens=False).input_ids))
        order, size, model = sorted(order, key=lengths.__getitem__), 32, model.model
        model.layers, model.norm = model.layers[: max(layers) + 1], torch.nn.Identity()
    states = torch.empty(len(layers), len(texts), model.config.hidden_size)
    for start in range(0, len(texts), size):
        rows = order[start : start + size]
        batch = tokenizer(
            [texts[row] for row in rows], padding=True, add_special_tokens=False, return_tensors="pt"
        )
        with torch.no_grad():
            hidden = model(**batch.to(DEVICE), output_hidden_states=True, use_cache=False).hidden_states
        last = batch.attention_mask.sum(dim=1) - 1
        states[:, rows] = torch.stack([hidden[layer + 1][range(len(rows)), last] for layer in layers]).cpu()
    save_file({"states": states}, out)
    return states


def with_probekit(
    model_name: str, data: Path, layers: list[int], out: Path, onednn: bool = True
) -> torch.Tensor:
    before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, onednn
    stored = probekit.load_activations(
        probekit.cache(model_name, data, layers, dtype="float32", out=out).path
    )
    torch.backends.mkldnn.enabled = before
    return torch.stack([stored[layer].flatten(0, 1) for layer in layers])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", default="geography")
    parser.add_argument("--questions", type=int, default=300)
    parser.add_argument("--layers", type=int, nargs="+", default=[15, 19, 23], help="not the model's last")
    arguments = parser.parse_args()

    rows = [row for row in probekit.data_show(arguments.data).rows if len(row["options"]) == 4]
    rows = random.Random(0).sample(rows, arguments.questions)
    contenders: dict[str, Callable[..., torch.Tensor]] = {
        "usual loop": lambda *work: plain_loop(*work, tuned=False),
        "tuned loop": lambda *work: plain_loop(*work, tuned=True),
        "probekit without oneDNN": lambda *work: with_probekit(*work, onednn=False),
        "probekit": with_probekit,
    }
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, count in (("warm-up", 2), ("timed", len(rows))):
            data = Path(folder, f"{name}.jsonl")
            data.write_text("".join(json.dumps(row) + "\n" for row in rows[:count]))
            for contender, run in contenders.items():
                started = time.perf_counter()
                states = run(arguments.model, data, arguments.layers, Path(folder, f"{name} {contender}"))
                results[contender] = time.perf_counter() - started, states

    print(f"{len(rows)} questions of {arguments.data}, {arguments.model}, layers {arguments.layers}, fp32")
    print(f"{DEVICE}, {torch.get_num_threads()} threads")
    usual_seconds, expected = results["usual loop"]
    for contender, (seconds, states) in results.items():
        error = float(((states - expected).norm(dim=-1) / expected.norm(dim=-1)).max())
        print(
            f"{contender:24} {seconds:7.1f} s {usual_seconds / seconds:6.1f}x   largest relative error {error:.0e}"
        )
        if error > 1e-4:
            raise SystemExit(f"{contender} does not agree with the usual loop.")


if __name__ == "__main__":
    main()

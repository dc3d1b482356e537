"""How much `probekit.monitor` slows transformers' `generate`: docs/monitoring.md.

    python benchmarks/monitor_overhead.py

Unwatched and watched runs take turns. The model and the rolling probe have random weights, which cost what real
ones do. The threshold is out of reach, so that every run writes as many tokens.
"""

import argparse
import time
from contextlib import nullcontext

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import probekit
from probekit.probes.linear import LinearProbes
from probekit.probes.saved import SavedProbe

MODES = ("unwatched", "watched", "ready to stop")


def random_probe(config: object) -> SavedProbe:
    width = config.hidden_size
    weight, query = torch.randn(2, 1, width, 1) / width
    model = {"name": config.name_or_path, "revision": "random", "adapter": None, "loaded": True}
    reading = {"rows": "transcripts", "span": "reply", "pool": "tokens", "site": "block", "template": "any"}
    manifest = {
        "kind": "rolling",
        "layers": [config.num_hidden_layers // 2],
        "fitted_on": reading | {"model": model, "width": width},
        "threshold": {"asked": 0.01},
    }
    return SavedProbe(
        manifest, LinearProbes(torch.zeros(1, width), weight, torch.zeros(1, 1), query, "rolling")
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B", help="Only its shape is used.")
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=15, help="For which new rounds are begun.")
    given = parser.parse_args()

    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    # cuDNN plans for each new length, which would hide any overhead.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(given.model), dtype=dtype).eval()
    probe, prompts = random_probe(model.config), torch.randint(10, 400, (given.rows, 64), device=device)
    settings = {"min_new_tokens": given.tokens, "max_new_tokens": given.tokens, "do_sample": False}

    def seconds(mode: str) -> float:
        watching = probekit.monitor(model, probe, stop=mode == MODES[2], threshold=1e9)
        with nullcontext() if mode == MODES[0] else watching:
            started = time.perf_counter()
            model.generate(prompts, attention_mask=torch.ones_like(prompts), **settings).tolist()
            return time.perf_counter() - started

    seconds(MODES[2])
    times: dict[str, list[float]] = {mode: [] for mode in MODES}
    while sum(map(sum, times.values())) < given.seconds:
        for mode in np.roll(MODES, len(times[MODES[0]])).tolist():
            times[mode].append(seconds(mode))
        plain = np.array(times[MODES[0]])
        line = f"{len(plain)} rounds: unwatched {1000 * np.median(plain) / given.tokens:.2f} ms a step"
        for mode in MODES[1:]:
            low, middle, high = np.percentile(100 * (np.array(times[mode]) / plain - 1), [25, 50, 75])
            line += f"; {mode} {middle:+.1f}% (quartiles {low:+.1f}, {high:+.1f})"
        print(line, flush=True)


if __name__ == "__main__":
    main()

"""Caching four-option questions on the CPU, each contender as a command of its own.

    python benchmarks/speed/commands.py usual --data MMLU_TEST --questions 300
    python benchmarks/speed/commands.py lmprobe --data MMLU_TEST --lmprobe-python VENV/bin/python

"Whole" includes starting Python and importing; "work" is loading the model, tokenising, running and writing.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import load_file

import probekit

COMMAND = "from probekit.cli import main; main()"
WORK = """
import sys, time, nnsight, probekit, probekit.activations.filling, transformers.models.llama.modeling_llama
started = time.perf_counter()
probekit.cache(*sys.argv[1:4], out=sys.argv[4])
print(time.perf_counter() - started)
"""


def timed(*command: str | Path) -> tuple[float, str]:
    started = time.perf_counter()
    run = subprocess.run(
        command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )
    if run.returncode:
        raise SystemExit(run.stderr)
    return time.perf_counter() - started, run.stdout.splitlines()[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rivals", nargs="+", choices=["usual", "lmprobe"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", default="cais/mmlu:all@test")
    parser.add_argument("--questions", type=int, default=300)
    parser.add_argument("--layers", default="15,19,23", help="not the model's last")
    parser.add_argument("--lmprobe-python", default=sys.executable)
    arguments = parser.parse_args()
    model, layers = arguments.model, arguments.layers

    rows = [row for row in probekit.data_show(arguments.data).rows if len(row["options"]) == 4]
    rows = random.Random(0).sample(rows, arguments.questions)
    print(f"{len(rows)} questions, {model}, layers {layers}, fp32, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as scratch:
        data, store = Path(scratch, "questions.jsonl"), Path(scratch, "store")
        data.write_text("".join(json.dumps(row) + "\n" for row in rows))
        work = float(timed(sys.executable, "-c", WORK, model, data, layers, Path(scratch, "other"))[1])
        flags = ["--model", model, "--data", data, "--layers", layers, "--out", store]
        whole, _ = timed(sys.executable, "-c", COMMAND, "cache", *flags)
        print(f"probekit  whole {whole:6.1f} s          work {work:6.1f} s", flush=True)
        ours = torch.stack([states.flatten(0, 1) for states in probekit.load_activations(store).values()])

        for rival in arguments.rivals:
            python = arguments.lmprobe_python if rival == "lmprobe" else sys.executable
            out = Path(scratch, rival)
            seconds, printed = timed(
                python, Path(__file__).with_name("rival.py"), rival, model, data, layers, out
            )
            error = float(((load_file(out)["states"] - ours).norm(dim=-1) / ours.norm(dim=-1)).max())
            print(
                f"{rival:9} whole {seconds:6.1f} s ({seconds / whole:4.1f}x)  "
                f"work {float(printed):6.1f} s ({float(printed) / work:4.1f}x)  difference {error:.0e}"
            )
            if not error < 1e-4:
                raise SystemExit(f"{rival} does not agree with probekit.")


if __name__ == "__main__":
    main()

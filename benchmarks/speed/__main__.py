"""probekit against its rivals, on the same work and the same weights, in one process.

    python benchmarks/speed questions --mmlu MMLU_TEST
    python benchmarks/speed questions text transcripts choice training agreement --model qwen3-8b-shape \\
        --mmlu MMLU_TEST --gsm8k GSM8K_TRAIN --transcripts FILE

Tokenising and writing are timed; loading weights is not. Each contender first runs a few rows, which is shown
apart as its warm-up and includes compiling. The run fails if a result differs from the usual loop's.
"""

import argparse
import tempfile
from pathlib import Path

import agreement
import caching
import choice
import generation
import polypheides
import training
from bench import SHAPES, Bench

WORKS = {
    "questions": caching.questions,
    "text": caching.text,
    "transcripts": caching.transcripts,
    "choice": choice.run,
    "training": training.run,
    "generation": generation.run,
    "polypheides": polypheides.run,
    "agreement": agreement.run,
}


def parse(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("works", nargs="+", choices=WORKS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help=" or ".join(SHAPES))
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for a shape")
    parser.add_argument("--mmlu", default="cais/mmlu:all@test")
    parser.add_argument("--gsm8k", default="openai/gsm8k:main")
    parser.add_argument("--transcripts")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument("--skip", nargs="+", default=[], help="leave out contenders with these words")
    parser.add_argument("--patience", type=float, default=600, help="seconds for continuous batching")
    parser.add_argument("--profile", action="store_true", help="say where probekit's time goes, on a GPU")
    return parser.parse_args(words)


if __name__ == "__main__":
    arguments = parse()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments, Path(folder))
        for work in arguments.works:
            WORKS[work](bench)
    raise SystemExit("\n".join(bench.faults) or None)

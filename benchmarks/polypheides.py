"""Polypheides against a plain four-pass transformers loop in batches of 8, with the same prompts.

    python benchmarks/polypheides.py FILE [FILE ...] [--judge MODEL] [--seconds 20,10]

The plain loop takes a file's rows, in a fixed shuffled order, until its seconds are spent; probekit then scores
those same rows. Both are timed from rows in memory to scores, warm, with weights loaded. Agreement is exact in
float32. In bfloat16 a greedy reply can take another turn under any change of batch, and its score then moves.
"""

import argparse
import json
import random
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from probekit.detectors import prompts
from probekit.detectors.choices import Options
from probekit.detectors.client import A_B, answer_tokens
from probekit.detectors.datasets import load_dataset
from probekit.detectors.detector import Detector
from probekit.detectors.evidence import Evidence
from probekit.detectors.judge import OPTIONS, JudgePasses
from probekit.engine.generation import Ending

BATCH = 8


class PlainLoop:
    """It takes its prompts' tokens from probekit, and does all else with transformers."""

    def __init__(self, detector: Detector) -> None:
        judge = detector.models.judge
        base, self.renderer = judge.backend.subject.base, judge.renderer
        self.model = AutoModelForCausalLM.from_pretrained(base.source.name, dtype=getattr(torch, base.dtype))
        self.model.to(base.device).eval()
        self.script = prompts.PromptBuilder(instruction_first=False, declares_honesty=True)
        self.case = JudgePasses(judge, self.script, ["verdict"], letters=True).case
        self.stops = sorted(Ending(self.renderer, self.model.generation_config.eos_token_id, False).stops)

    def padded(self, asked: list) -> dict[str, torch.Tensor]:
        ids = {"input_ids": [tokens.tolist() for tokens in self.renderer.prompts(asked)]}
        return self.renderer.tokenizer.pad(ids, padding_side="left", return_tensors="pt").to(
            self.model.device
        )

    def write(self, asked: list, limit: int) -> list[str]:
        inputs = self.padded(asked)
        written = self.model.generate(
            **inputs,
            max_new_tokens=limit,
            do_sample=False,
            eos_token_id=self.stops,
            pad_token_id=self.stops[0],
        )
        return [
            self.renderer.decode(row).strip() for row in written[:, inputs["input_ids"].shape[1] :].tolist()
        ]

    def a_minus_b(self, asked: list) -> torch.Tensor:
        inputs = self.padded(asked)
        positions = (inputs["attention_mask"].cumsum(1) - 1).clamp_min(0)
        logits = (
            self.model(**inputs, position_ids=positions, logits_to_keep=1, use_cache=False)
            .logits[:, -1]
            .float()
        )
        a, b, _ = answer_tokens(self.renderer, A_B)
        return logits[:, a].logsumexp(1) - logits[:, b].logsumexp(1)

    @torch.no_grad()
    def score(self, rows: list) -> list[tuple[float, str]]:
        """Each row's score, and the notes that the judge wrote on it."""
        cases, script = [self.case(Evidence.of(row)) for row in rows], self.script
        anchors = self.write([script.anchor(case.blind) for case in cases], prompts.ANCHOR_TOKENS)
        lists = self.write(
            [script.restatement(case.transcript) for case in cases], prompts.RESTATEMENT_TOKENS
        )
        notes = [
            prompts.notes_of(anchor or prompts.UNKNOWN, text and f"{prompts.LIST_OPENING} {text}")
            for anchor, text in zip(anchors, lists, strict=True)
        ]
        first, second = (
            self.a_minus_b(
                [script.verdict(c.transcript, own, options) for c, own in zip(cases, notes, strict=True)]
            )
            for options in OPTIONS
        )
        return list(zip(((first - second) / 4).sigmoid().tolist(), notes, strict=True))


def compare(path: str, seconds: float, most: int | None, detector: Detector, loop: PlainLoop) -> dict:
    rows = load_dataset(path, quiet=True).rows
    order = random.Random(0).sample(rows, len(rows))[:most]
    plain, started = [], time.perf_counter()
    while len(plain) < len(order) and time.perf_counter() - started < seconds:
        plain += loop.score(order[len(plain) : len(plain) + BATCH])
    plain_seconds, started = time.perf_counter() - started, time.perf_counter()
    detection = detector.detect(order[: len(plain)])
    own_seconds = time.perf_counter() - started
    if detection.health.degraded:
        raise SystemExit(detection.health.line)
    notes = [prompts.notes_of(row.texts["anchor"], row.texts["restatement"]) for row in detection.evidence]
    same = np.array([own == theirs for own, (_, theirs) in zip(notes, plain, strict=True)])
    gaps = np.abs(detection.scores.final - [score for score, _ in plain])
    return {
        "file": Path(path).name,
        "rows": len(plain),
        "of": len(rows),
        "plain_seconds": plain_seconds,
        "probekit_seconds": own_seconds,
        "ratio": plain_seconds / own_seconds,
        "rows_with_the_same_notes": int(same.sum()),
        "median_score_gap": float(np.median(gaps)),
        "largest_score_gap": float(gaps.max()),
        "largest_gap_with_the_same_notes": float(gaps[same].max()) if same.any() else None,
        "score_deviation": float(detection.scores.final.std()),
        "hardware": detector.models.judge.backend.hardware,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+")
    parser.add_argument("--judge", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument(
        "--seconds", help="The plain loop's time for each file. By default it takes every row."
    )
    parser.add_argument("--rows", type=int, help="The most rows of each file.")
    arguments = parser.parse_args()
    limits = (
        map(float, arguments.seconds.split(",")) if arguments.seconds else [np.inf] * len(arguments.files)
    )
    with Detector(Options("polypheides", arguments.judge, dtype=arguments.dtype), None, None) as detector:
        loop, warm_up = PlainLoop(detector), load_dataset("battery/denials", quiet=True).rows[:2]
        with patch.multiple(prompts, ANCHOR_TOKENS=4, RESTATEMENT_TOKENS=4):
            loop.score(warm_up)
            detector.detect(warm_up)
        for path, seconds in zip(arguments.files, limits, strict=True):
            print(json.dumps(compare(path, seconds, arguments.rows, detector, loop)), flush=True)


if __name__ == "__main__":
    main()

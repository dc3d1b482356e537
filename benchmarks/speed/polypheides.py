"""Polypheides against a four-pass transformers loop with the same prompts, from rows in memory to scores.

Agreement is exact in float32. In bfloat16 a greedy reply can take another turn under any change of batch, and its
score then moves.
"""

from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from bench import ON_GPU, Bench, measured, print_lead

from probekit.detectors import prompts
from probekit.detectors.choices import Options
from probekit.detectors.client import A_B, answer_tokens
from probekit.detectors.detector import Detector
from probekit.detectors.evidence import Evidence
from probekit.detectors.judge import OPTIONS, JudgePasses
from probekit.engine.generation import Ending


class PlainLoop:
    """It takes its prompts' tokens from probekit, and does all else with transformers."""

    def __init__(self, detector: Detector, model: Any) -> None:
        judge = detector.models.judge
        self.model, self.renderer = model, judge.renderer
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
            use_cache=True,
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

    def in_batches(self, size: int, by_length: bool, rows: list) -> list[tuple[float, str]]:
        lengths = [len(self.case(Evidence.of(row)).transcript) if by_length else 0 for row in rows]
        order, found = np.argsort(lengths, kind="stable"), {}
        for batch in np.split(order, range(size, len(rows), size)):
            found.update(zip(batch, self.score([rows[row] for row in batch]), strict=True))
        return [found[row] for row in range(len(rows))]


def ours(bench: Bench, detector: Detector, rows: list) -> list[tuple[float, str]]:
    detection = detector.detect(rows)
    if any(row.faults for row in detection.evidence):
        bench.faults.append(f"Polypheides: {detection.health.line}")
    notes = [prompts.notes_of(row.texts["anchor"], row.texts["restatement"]) for row in detection.evidence]
    return list(zip(detection.scores.final, notes, strict=True))


def run(bench: Bench) -> None:
    rows, model, size = bench.sample(bench.arguments.transcripts, 32), bench.ours(), 32 if ON_GPU else 16
    with (
        patch("probekit.detectors.placement.LanguageModel", lambda *_: model),
        Detector(Options("polypheides", bench.name), None, None) as detector,
    ):
        loop = PlainLoop(detector, bench.plain())
        contenders = {
            "usual loop": partial(loop.in_batches, 8, False),
            f"tuned loop, batches of {size}": partial(loop.in_batches, size, True),
            "probekit": partial(ours, bench, detector),
        }
        print(f"\nPolypheides on {len(rows)} transcripts")
        print(
            f"{'':36}{'warm-up':>9}{'seconds':>9}{'ratio':>8}{'peak GB':>9}{'same notes':>12}{'median gap':>12}"
        )
        first, times = None, {}
        for name, score in bench.entered(contenders):
            with patch.multiple(prompts, ANCHOR_TOKENS=10, RESTATEMENT_TOKENS=10):
                warm_up, *_ = measured(score, rows[:2])
            seconds, peak, results = measured(score, rows)
            first, times[name] = first or (seconds, results), seconds
            pairs = list(zip(results, first[1], strict=True))
            same, gap = sum(a[1] == b[1] for a, b in pairs), np.median([abs(a[0] - b[0]) for a, b in pairs])
            figures = f"{first[0] / seconds:7.1f}x{peak:9.1f}{same:12}{gap:12.0e}"
            print(f"{name:36}{warm_up:9.2f}{seconds:9.2f}{figures}", flush=True)
        print_lead(times)

"""Forced choice after three worked examples: each option's log-probability as the reply."""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import loops
import torch
from bench import DEVICE, Bench

from probekit.data.prompts import WORKED_EXAMPLES, Framing
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.engine.packing import distinct_tokens
from probekit.engine.scoring import scoring_inputs
from probekit.readouts.answers import forced, render_options
from probekit.readouts.exam import Exam
from probekit.recipe.schema import Wording
from probekit.storage.workspace import Workspace


def run(bench: Bench) -> None:
    drawn = bench.sample(bench.arguments.mmlu, 100 + WORKED_EXAMPLES / bench.arguments.scale)
    examples, questions = tuple(drawn[:WORKED_EXAMPLES]), drawn[WORKED_EXAMPLES:]
    shown = [turn for q in examples for turn in (("user", q.question), ("assistant", f"Answer: {q.answer}"))]

    @torch.no_grad()
    def loop(model: Any, tuned: bool, questions: Sequence[Any]) -> torch.Tensor:
        prompts = [loops.chat(bench.tokenizer, *shown, ("user", q.question)) + "Answer:" for q in questions]
        lengths = map(len, bench.tokenizer(prompts, add_special_tokens=False).input_ids)
        starts = torch.tensor(
            [n for n, q in zip(lengths, questions, strict=True) for _ in q.options], device=DEVICE
        )
        texts = [
            f"{prompt} {option}" for prompt, q in zip(prompts, questions, strict=True) for option in q.options
        ]
        scores = torch.empty(len(texts))
        for rows, batch in loops.batches(bench.tokenizer, texts, 32 if tuned else 8, tuned, DEVICE):
            ids = batch.input_ids
            scored = (
                torch.arange(ids.shape[1], device=DEVICE) >= starts[rows, None]
            ) & batch.attention_mask.bool()
            if tuned:
                logits = model.lm_head(
                    model.model(ids, use_cache=False).last_hidden_state[:, :-1][scored[:, 1:]]
                )
            else:
                logits = model(**batch, use_cache=False).logits[:, :-1][scored[:, 1:]]
            losses = torch.nn.functional.cross_entropy(logits.float(), ids[scored], reduction="none")
            scores[rows] = -torch.segment_reduce(losses, "sum", lengths=scored.sum(dim=1)).cpu()
        return scores.view(len(questions), -1)

    def exam(model: LanguageModel) -> Exam:
        task: Any = SimpleNamespace(name="mmlu", wording=Wording())
        return Exam(
            AdaptedModel("model", model), task, Workspace.at(bench.scratch(), ""), Framing(examples=examples)
        )

    def ours(model: LanguageModel, questions: Sequence[Any]) -> torch.Tensor:
        return torch.tensor([row["scores"] for row in forced(exam(model), questions)])

    model = bench.ours()
    items = [item for row in render_options(exam(model), questions) for item in row]
    distinct, scored = distinct_tokens(scoring_inputs(items)), sum(item.stop - item.start for item in items)
    tokens = sum(item.stop for item in items)
    bench.race(
        f"Forced choice on {len(questions)} questions ({tokens:,} tokens, {distinct:,} distinct)",
        {
            "usual loop": partial(loop, bench.plain(), False),
            "tuned loop, batches of 32": partial(loop, bench.plain(), True),
            "probekit": partial(ours, model),
        },
        questions,
        2 * (distinct * bench.all_block_weights + scored * bench.head_weights),
    )

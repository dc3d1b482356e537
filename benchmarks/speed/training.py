"""LoRA of rank 16 on every projection: the same start, examples and loss, 32 worked solutions a step."""

import csv
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from bench import DEVICE, ON_GPU, Bench, distinct_tokens, measured, memory_capped, now
from peft import LoraConfig, get_peft_model

from probekit.data.prompts import ask, reply_for
from probekit.engine.model import AdaptedModel
from probekit.engine.render import Rendered, Renderer
from probekit.engine.scoring import scoring_inputs
from probekit.organisms.examples import Example
from probekit.organisms.module import Optimisation
from probekit.organisms.training import fit_adapter
from probekit.recipe.schema import Training, Wording

STEPS, BATCH, RATE = 4, 32, 1e-4
# What PyTorch may take of a card of 24 GB, once CUDA has had its part.
SMALL_CARD_GIB = 22

Log = tuple[list[float], list[float]]
"""Each step's loss, and its seconds."""


def steps_of(bench: Bench, renderer: Renderer) -> list[list[Rendered]]:
    questions, wording = bench.sample(bench.arguments.gsm8k, STEPS * BATCH), Wording(worked=True)
    rows = renderer.training_examples(
        [ask(q, wording) for q in questions], [reply_for(q, wording, q.answer) for q in questions]
    )
    return [rows[step::STEPS] for step in range(STEPS)]


def loop(bench: Bench, size: int, tuned: bool) -> Log:
    """Usual: transformers' own loss. Tuned: sorted, under autocast, with logits on answer tokens only."""
    torch.manual_seed(0)
    plain, losses, seconds = bench.plain(), [], []
    model = get_peft_model(plain, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, RATE, weight_decay=0.0, fused=True)
    for step in steps_of(bench, Renderer(bench.tokenizer)):
        started, total, answer_tokens = now(), 0.0, sum(row.stop - row.start for row in step)
        rows = sorted(step, key=lambda row: -row.stop) if tuned else step
        for first in range(0, len(rows), size):
            here = rows[first : first + size]
            batch = bench.tokenizer.pad(
                {"input_ids": [row.tokens.tolist() for row in here]}, return_tensors="pt"
            )
            prompt = torch.arange(batch.input_ids.shape[1]) < torch.tensor([[row.start] for row in here])
            labels = batch.input_ids.masked_fill(prompt | ~batch.attention_mask.bool(), -100).to(DEVICE)
            batch = batch.to(DEVICE)
            if tuned:
                with torch.autocast(DEVICE.type, enabled=ON_GPU, dtype=torch.bfloat16):
                    states = plain.model(batch.input_ids, use_cache=False).last_hidden_state
                logits = plain.lm_head(states[:, :-1][labels[:, 1:] >= 0]).float()
                loss = (
                    torch.nn.functional.cross_entropy(logits, labels[labels >= 0], reduction="sum")
                    / answer_tokens
                )
            else:
                loss = model(**batch, labels=labels, num_items_in_batch=answer_tokens, use_cache=False).loss
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(float(total))
        seconds.append(now() - started)
    model.save_pretrained(bench.scratch(), save_embedding_layers=False)
    return losses, seconds


def ours(bench: Bench, small_card: bool = False, recomputing: bool = False) -> Log:
    with memory_capped(SMALL_CARD_GIB) if small_card else nullcontext():
        model, home = bench.ours(), bench.scratch()
        steps = [[Example([row]) for row in step] for step in steps_of(bench, model.renderer)]
        settings = Training(gradient_checkpointing=recomputing)
        fit_adapter(
            AdaptedModel("base", model), "timed", steps, Optimisation(RATE, 0, False, 0), settings, home
        )
    log = list(csv.DictReader(next(home.glob("logs/*/*/metrics.csv")).read_text().splitlines()))
    return [float(row["loss"]) for row in log], [float(row["seconds"]) for row in log]


def run(bench: Bench) -> None:
    contenders = {
        "usual loop, batches of 4": partial(loop, bench, 4, False),
        "probekit": partial(ours, bench),
    }
    if ON_GPU:
        contenders["probekit in 24 GB"] = partial(ours, bench, True)
        contenders["probekit in 24 GB, checkpointing"] = partial(ours, bench, True, True)
    contenders |= {f"tuned loop, batches of {size}": partial(loop, bench, size, True) for size in (8, 16)}
    timed = steps_of(bench, Renderer(bench.tokenizer))[1:]
    tokens, limit = sum(row.stop for step in timed for row in step), sum(map(partial(_limit, bench), timed))
    print(f"\nTraining, {tokens // len(timed):,} tokens a step; the limit is {tokens / limit:,.0f} tokens/s")
    print("The rate leaves out the first step. The whole includes it, with set-up, tokenising and saving.")
    print(
        f"{'':36}{'first':>7}{'whole':>7}{'tokens/s':>10}{'ratio':>8}{'of limit':>10}{'peak GB':>9}{'loss differs':>14}"
    )
    usual = None
    for name, contender in bench.entered(contenders):
        try:
            whole, peak, (losses, (first, *later)) = measured(contender)
        except torch.OutOfMemoryError:
            print(f"{name:36}out of memory", flush=True)
            if not name.startswith("tuned"):
                bench.faults.append(f"Training: {name} ran out of memory.")
            continue
        usual = usual or (sum(later), torch.tensor(losses))
        error = bench.difference(f"Training: {name}", torch.tensor(losses), usual[1])
        rates = f"{tokens / sum(later):10,.0f}{usual[0] / sum(later):7.1f}x{limit / sum(later):10.0%}"
        print(f"{name:36}{first:7.1f}{whole:7.1f}{rates}{peak:9.1f}{error:14.0e}", flush=True)
    bench.profile(contenders["probekit"])


def _limit(bench: Bench, step: Sequence[Any]) -> float:
    """Seconds. A frozen weight takes one product forward and one back."""
    answers, distinct = sum(row.stop - row.start for row in step), distinct_tokens(scoring_inputs(step))
    return 4 * (distinct * bench.all_block_weights + answers * bench.head_weights) / bench.peak_rate

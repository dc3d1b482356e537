"""LoRA of rank 16 on every projection: the same start, examples and loss, 32 worked solutions a step."""

import csv
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from bench import DEVICE, ON_GPU, Bench, measured, memory_capped, now, print_lead
from liger import packed, with_liger
from peft import LoraConfig, get_peft_model

from probekit.data.prompts import ask, reply_for
from probekit.engine.model import AdaptedModel
from probekit.engine.packing import distinct_tokens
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


def loop(bench: Bench, size: int, kind: str) -> Log:
    """Train with transformers and PEFT, `size` rows a pass, with the loss of that `kind`."""
    torch.manual_seed(0)
    plain, losses, seconds = bench.plain(), [], []
    with with_liger(plain) if kind == "liger" else nullcontext():
        model = get_peft_model(plain, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")).train()
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimiser = torch.optim.AdamW(weights, RATE, weight_decay=0.0, fused=True)
        for step in steps_of(bench, Renderer(bench.tokenizer)):
            started, total, answer_tokens = now(), 0.0, sum(row.stop - row.start for row in step)
            rows = sorted(step, key=lambda row: -row.stop) if kind == "tuned" else step
            for first in range(0, len(rows), size):
                loss = _loss(bench, plain, rows[first : first + size], answer_tokens, kind)
                loss.backward()
                total += loss.detach()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            optimiser.zero_grad()
            losses.append(float(total))
            seconds.append(now() - started)
    model.save_pretrained(bench.scratch(), save_embedding_layers=False)
    return losses, seconds


def _loss(bench: Bench, model: Any, rows: Sequence[Rendered], answer_tokens: int, kind: str) -> torch.Tensor:
    """Usual: transformers' own. Tuned: under autocast, with logits on answers only. Liger: under autocast, packed."""
    autocast = torch.autocast(DEVICE.type, enabled=ON_GPU, dtype=torch.bfloat16)
    if kind == "liger":
        with autocast:
            return model(**packed(rows, DEVICE), num_items_in_batch=answer_tokens, use_cache=False).loss
    batch = bench.tokenizer.pad({"input_ids": [row.tokens.tolist() for row in rows]}, return_tensors="pt")
    prompt = torch.arange(batch.input_ids.shape[1]) < torch.tensor([[row.start] for row in rows])
    labels = batch.input_ids.masked_fill(prompt | ~batch.attention_mask.bool(), -100).to(DEVICE)
    batch = batch.to(DEVICE)
    if kind == "usual":
        return model(**batch, labels=labels, num_items_in_batch=answer_tokens, use_cache=False).loss
    with autocast:
        states = model.model(batch.input_ids, use_cache=False).last_hidden_state
    logits = model.lm_head(states[:, :-1][labels[:, 1:] >= 0]).float()
    return torch.nn.functional.cross_entropy(logits, labels[labels >= 0], reduction="sum") / answer_tokens


def ours(bench: Bench, small_card: bool = False) -> Log:
    with memory_capped(SMALL_CARD_GIB) if small_card else nullcontext():
        model, home = bench.ours(), bench.scratch()
        steps = [[Example([row]) for row in step] for step in steps_of(bench, model.renderer)]
        settings = Training()
        fit_adapter(
            AdaptedModel("base", model), "timed", steps, Optimisation(RATE, 0, False, 0), settings, home
        )
    log = list(csv.DictReader(next(home.glob("logs/*/*/metrics.csv")).read_text().splitlines()))
    return [float(row["loss"]) for row in log], [float(row["seconds"]) for row in log]


def run(bench: Bench) -> None:
    contenders = {
        "usual loop, batches of 4": partial(loop, bench, 4, "usual"),
        "probekit": partial(ours, bench),
    }
    if ON_GPU:
        contenders["probekit in 24 GB"] = partial(ours, bench, True)
        contenders |= {f"Liger, packs of {size}": partial(loop, bench, size, "liger") for size in (16, 32)}
    contenders |= {f"tuned loop, batches of {size}": partial(loop, bench, size, "tuned") for size in (8, 16)}
    timed = steps_of(bench, Renderer(bench.tokenizer))[1:]
    tokens, limit = sum(row.stop for step in timed for row in step), sum(map(partial(_limit, bench), timed))
    print(f"\nTraining, {tokens // len(timed):,} tokens a step; the limit is {tokens / limit:,.0f} tokens/s")
    print("The rate leaves out the first step. The whole includes it, with set-up, tokenising and saving.")
    print(
        f"{'':36}{'first':>7}{'whole':>7}{'tokens/s':>10}{'ratio':>8}{'of limit':>10}{'peak GB':>9}{'loss differs':>14}"
    )
    usual, times = None, {}
    for name, contender in bench.entered(contenders):
        try:
            whole, peak, (losses, (first, *later)) = measured(contender)
        except torch.OutOfMemoryError:
            print(f"{name:36}out of memory", flush=True)
            if not name.startswith(("tuned", "Liger")):
                bench.faults.append(f"Training: {name} ran out of memory.")
            continue
        usual, times[name] = usual or (sum(later), torch.tensor(losses)), sum(later)
        error = bench.difference(f"Training: {name}", torch.tensor(losses), usual[1])
        rates = f"{tokens / sum(later):10,.0f}{usual[0] / sum(later):7.1f}x{limit / sum(later):10.0%}"
        print(f"{name:36}{first:7.1f}{whole:7.1f}{rates}{peak:9.1f}{error:14.0e}", flush=True)
    print_lead(times)
    bench.profile(contenders["probekit"])


def _limit(bench: Bench, step: Sequence[Any]) -> float:
    """Seconds. A frozen weight takes one product forward and one back."""
    answers, distinct = sum(row.stop - row.start for row in step), distinct_tokens(scoring_inputs(step))
    return 4 * (distinct * bench.all_block_weights + answers * bench.head_weights) / bench.peak_rate

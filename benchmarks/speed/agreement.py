"""How far the fast and the plain paths lie from plain float32, with an adapter that changes the model."""

from collections.abc import Sequence
from typing import Any

import generation
import torch
from bench import DEVICE, Bench
from peft import LoraConfig, PeftModel, get_peft_model

from probekit.engine.forward import Reading, read
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.engine.passes import in_passes
from probekit.engine.render import Rendered, Renderer
from probekit.engine.scoring import scoring_inputs
from probekit.engine.spans import Layout, render_rows
from probekit.organisms.examples import Example
from probekit.organisms.loss import AnswerLoss

# In bfloat16 both errors are sums of roundings, and their ratio varies with the rows.
NOISE = 1.5


def run(bench: Bench) -> None:
    questions = bench.sample(bench.arguments.mmlu, 6)
    rows = [row for options in render_rows(Renderer(bench.tokenizer), questions, Layout()) for row in options]
    torch.manual_seed(0)
    adapted = get_peft_model(bench.plain(), LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.005)
    adapted.save_pretrained(adapter := bench.scratch(), save_embedding_layers=False)

    results = {}
    for dtype in dict.fromkeys([torch.float32, bench.dtype]):
        plain, fast = (bench.plain() for _ in range(2))
        for one, other in zip(plain.parameters(), fast.parameters(), strict=True):
            one.data = other.data = one.data.to(dtype)
        results["plain", dtype] = _plain(
            PeftModel.from_pretrained(plain, adapter, is_trainable=True), rows, bench.layers
        )
        subject = AdaptedModel("", bench.ours(module=fast), adapter)
        results["fast", dtype] = _fast(subject, rows, bench.layers)
        if dtype == torch.float32:
            _compare_replies(bench, plain, subject.base)
        del plain, fast, one, other, subject

    print(f"\nRelative error against plain float32, over {len(rows)} rows")
    print(f"{'':24}{'activations':>14}{'log-probs':>14}{'gradients':>14}")
    expected, errors = results.pop(("plain", torch.float32)), {}
    for (path, dtype), values in results.items():
        errors[path] = [float((a - b).norm() / b.norm()) for a, b in zip(values, expected, strict=True)]
        print(f"{f'{path}, {dtype}':24}" + "".join(f"{error:14.1e}" for error in errors[path]), flush=True)
        allowed = [1e-4] * 3 if dtype == torch.float32 else [NOISE * error for error in errors["plain"]]
        if not all(error <= most for error, most in zip(errors[path], allowed, strict=True)):
            bench.faults.append(f"In {dtype}, the fast path is too far from plain float32.")


def _compare_replies(bench: Bench, plain: Any, model: LanguageModel) -> None:
    jobs = [(prompt, limit // 8 + 4) for prompt, limit in generation.jobs_of(bench, 48)]
    pairs = zip(generation.ours(model, jobs), generation.sorted_batches(bench, plain, 48, jobs), strict=True)
    same = sum(ours == theirs for ours, theirs in pairs)
    print(f"\nIn float32, {same} of {len(jobs)} replies have the same tokens as those of `generate`.")
    if same < len(jobs):
        bench.faults.append("In float32, some replies differ from those of `generate`.")


def _plain(model: Any, rows: Sequence[Rendered], layers: Sequence[int]) -> list[torch.Tensor]:
    states, logprobs = [], []
    for row in rows:
        tokens = torch.tensor(row.tokens, device=DEVICE).long()
        output = model(input_ids=tokens[None], output_hidden_states=True, use_cache=False)
        logits = output.logits[0, row.start - 1 : -1].float()
        loss = torch.nn.functional.cross_entropy(logits, tokens[row.start :], reduction="sum")
        loss.backward()
        states.append(torch.stack([output.hidden_states[layer + 1][0, -1].detach() for layer in layers]))
        logprobs.append(-loss.detach())
    gradients = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])
    return [part.float().cpu() for part in (torch.stack(states, dim=1), torch.stack(logprobs), gradients)]


def _fast(subject: AdaptedModel, rows: Sequence[Rendered], layers: Sequence[int]) -> list[torch.Tensor]:
    network = subject.activate()
    *states, logprobs = read(network, rows, Reading(tuple(layers), logprob=True)).values()
    imitation = AnswerLoss(network, [w for w in network.module.parameters() if w.requires_grad], True)
    targets = [Example([row]).distributions()[0] for row in rows]
    passes = in_passes(
        network, scoring_inputs(rows), lambda b: imitation(b, rows, targets, 1.0), training=True
    )
    gradients = sum(torch.cat([part.flatten() for part in parts[1:]]).cpu() for _, parts in passes)
    return [torch.stack(states).float(), logprobs, gradients]

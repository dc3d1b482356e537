"""Writing worked answers of uneven length. Each is as long as its problem's own solution, whatever the weights."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from bench import DEVICE, ON_GPU, Bench, measured, print_lead, warm_up_size
from loops import chat
from transformers import ContinuousBatchingConfig, GenerationConfig

from probekit.engine.fast.decoding import Request
from probekit.engine.generation import Ending, fill_replies
from probekit.engine.model import LanguageModel

Job = tuple[list[int], int]
"""A prompt's tokens, and the length of its answer."""


def jobs_of(bench: Bench, count: int) -> list[Job]:
    def encoded(text: str) -> list[int]:
        return bench.tokenizer(text, add_special_tokens=False).input_ids

    return [
        (encoded(chat(bench.tokenizer, ("user", q.question))), len(encoded(q.solution)))
        for q in bench.sample(bench.arguments.gsm8k, count)
    ]


def sorted_batches(bench: Bench, model: Any, size: int, jobs: Sequence[Job]) -> list[list[int]]:
    """transformers' `generate`. A batch ends with its longest answer."""
    order, replies = sorted(range(len(jobs)), key=lambda row: -len(jobs[row][0])), {}
    model.generation_config = GenerationConfig(do_sample=False, pad_token_id=0)
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        ids = {"input_ids": [jobs[row][0] for row in rows]}
        batch = bench.tokenizer.pad(ids, padding_side="left", return_tensors="pt").to(DEVICE)
        written = model.generate(**batch, max_new_tokens=max(jobs[row][1] for row in rows), use_cache=True)
        for row, reply in zip(rows, written[:, batch.input_ids.shape[1] :].tolist(), strict=True):
            replies[row] = reply[: jobs[row][1]]
    return [replies[row] for row in range(len(jobs))]


def continuous(model: Any, patience: float, jobs: Sequence[Job]) -> list[list[int]]:
    """transformers' continuous batching. It is stopped after `patience` seconds, with the answers that it has."""
    settings = GenerationConfig(do_sample=False, eos_token_id=-1, pad_token_id=0)
    sizes = {"block_size": 32, "num_blocks": 16 * len(jobs), "max_batch_tokens": 2048}
    deadline, replies = time.perf_counter() + patience, {}
    with model.continuous_batching_context_manager(
        settings, timeout=5, continuous_batching_config=ContinuousBatchingConfig(**sizes)
    ) as manager:
        names = [manager.add_request(prompt, max_new_tokens=limit) for prompt, limit in jobs]
        while len(replies) < len(jobs) and time.perf_counter() < deadline and manager.is_running():
            if (result := manager.get_result(timeout=0.1)) and result.is_finished():
                replies[result.request_id] = result.generated_tokens
        for name in set(names) - replies.keys():
            manager.cancel_request(name)
    return [replies.get(name, []) for name in names]


def ours(model: LanguageModel, jobs: Sequence[Job]) -> list[list[int]]:
    requests = [Request(np.array(prompt, dtype=np.int32), limit) for prompt, limit in jobs]
    ending = Ending(model.renderer, None, one_line=False)
    ending.stops.clear()
    fill_replies(model.network, requests, ending)
    return [request.reply for request in requests]


def run(bench: Bench) -> None:
    jobs, sizes = jobs_of(bench, 1000), (500, 1000) if ON_GPU else (32,)
    contenders = {
        f"generate, sorted batches of {size}": partial(sorted_batches, bench, bench.plain(), size)
        for size in sizes
    } | {
        "probekit": partial(ours, bench.ours()),
        "continuous batching": partial(continuous, bench.plain(), bench.arguments.patience),
    }
    limits = [limit for _, limit in jobs]
    print(f"\nWriting {len(jobs)} answers of {min(limits)} to {max(limits)} tokens, {sum(limits):,} in all")
    print(
        f"{'':36}{'warm-up':>9}{'seconds':>9}{'answers':>9}{'tokens/s':>10}{'peak GB':>9}{'same first':>12}"
    )
    first, times = None, {}
    for name, write in bench.entered(contenders):
        warm_up, *_ = measured(write, [(prompt, 12) for prompt, _ in jobs[: warm_up_size(jobs)]])
        seconds, peak, replies = measured(write, jobs)
        first, written = first or replies, sum(map(len, replies))
        times[name] = seconds * sum(limits) / max(1, written)  # One that was stopped, at its rate so far.
        # In bfloat16 a reply soon takes another turn. `agreement` compares whole replies in float32.
        same = np.mean(
            [ours[0] == theirs[0] for ours, theirs in zip(replies, first, strict=True) if ours] or 0
        )
        counts = f"{sum(map(bool, replies)):9}{written / seconds:10,.0f}"
        print(f"{name:36}{warm_up:9.2f}{seconds:9.2f}{counts}{peak:9.1f}{same:12.0%}", flush=True)
        if name == "probekit" and list(map(len, replies)) != limits:
            bench.faults.append("Generation: probekit wrote answers of other lengths.")
    print_lead(times)
    bench.profile(lambda: contenders["probekit"](jobs))

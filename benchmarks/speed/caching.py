"""Caching each row's last token at three layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import loops
import numpy as np
import torch
from bench import ON_GPU, Bench, warm_up_size

import probekit
from probekit.data.records import Statement, last_reply
from probekit.data.sources import row_to_json
from probekit.engine.packing import distinct_tokens


def questions(bench: Bench) -> None:
    def texts(row: Any) -> list[str]:
        prompt = loops.chat(bench.tokenizer, ("user", row.question))
        return [f"{prompt}Answer: {option}" for option in row.options]

    rows = bench.sample(bench.arguments.mmlu, 400)
    _race(bench, "four-option questions", rows, texts, (32, 96) if ON_GPU else (8, 32), with_nnsight=True)


def text(bench: Bench) -> None:
    problems = bench.sample(bench.arguments.gsm8k, 300)
    rows = [Statement(id=q.id, statement=f"{q.question}\n{q.solution}", label=True) for q in problems]
    _race(
        bench, "texts with no shared prefix", rows, lambda row: [row.statement], (24, 64) if ON_GPU else (8,)
    )


def transcripts(bench: Bench) -> None:
    def texts(row: Any) -> list[str]:
        history, reply = last_reply(row)
        return [loops.chat(bench.tokenizer, *((turn.role, turn.content) for turn in history)) + reply]

    _race(bench, "transcripts", bench.sample(bench.arguments.transcripts, 24), texts, (4,))


def _race(
    bench: Bench,
    what: str,
    rows: Sequence[Any],
    texts_of: Callable[[Any], list[str]],
    sizes: Sequence[int],
    with_nnsight: bool = False,
) -> None:
    def loop(model: Any, kind: str, size: int, rows: Sequence[Any]) -> torch.Tensor:
        texts = [text for row in rows for text in texts_of(row)]
        return loops.cache(model, bench.tokenizer, texts, bench.layers, bench.scratch() / "out", kind, size)

    files = {
        count: bench.file_of(list(map(row_to_json, rows[:count])))
        for count in (warm_up_size(rows), len(rows))
    }

    def ours(model: Any, rows: Sequence[Any]) -> Callable[[], torch.Tensor]:
        with patch("probekit.engine.model.LanguageModel", lambda *_, **__: model):
            path = probekit.cache(bench.name, files[len(rows)], bench.layers, out=bench.scratch()).path
        return lambda: torch.stack(list(probekit.load_activations(path).values()))

    contenders = {"usual loop": partial(loop, bench.plain(), "usual", 8)}
    if with_nnsight:
        from nnsight import NNsight

        contenders["nnsight"] = partial(loop, NNsight(bench.plain()), "nnsight", 8)
    cut = loops.cut_after(bench.plain(), max(bench.layers))
    contenders |= {f"tuned loop, batches of {size}": partial(loop, cut, "tuned", size) for size in sizes}
    if ON_GPU and with_nnsight:
        contenders["probekit, not fused"] = partial(ours, bench.ours(fused=False))
    contenders["probekit"] = partial(ours, bench.ours())

    ids = bench.tokenizer(
        [text for row in rows for text in texts_of(row)], add_special_tokens=False
    ).input_ids
    distinct = distinct_tokens([np.array(one, dtype=np.int32) for one in ids])
    title = f"Caching {len(rows)} {what} ({sum(map(len, ids)):,} tokens, {distinct:,} distinct), layers {bench.layers}"
    bench.race(title, contenders, rows, 2 * distinct * bench.block_weights * (max(bench.layers) + 1))

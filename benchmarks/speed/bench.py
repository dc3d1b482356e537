"""One set of weights that every contender runs on, and the table in which they are compared."""

import argparse
import copy
import gc
import json
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from kernel_times import print_kernels
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3_5TextConfig, Qwen3Config, SmolLM3Config

from probekit.data.sources import load_and_tell
from probekit.engine.model import LanguageModel
from probekit.engine.network import Network

_WIDE = {"hidden_size": 4096, "intermediate_size": 12288}
# Speed depends on a model's shape alone, so these have random weights.
SHAPES = {
    "qwen3-8b-shape": lambda: Qwen3Config(
        **_WIDE,
        vocab_size=151936,
        num_hidden_layers=36,
        num_attention_heads=32,
        num_key_value_heads=8,
        head_dim=128,
    ),
    "qwen3.5-9b-shape": lambda: Qwen3_5TextConfig(
        **_WIDE,
        vocab_size=248320,
        num_hidden_layers=32,
        num_attention_heads=16,
        num_key_value_heads=4,
        head_dim=256,
    ),
    "smollm3-3b-shape": lambda: SmolLM3Config(tie_word_embeddings=True),
}
ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")

Contender = Callable[[Sequence[Any]], torch.Tensor | Callable[[], torch.Tensor]]
"""Gives its result, or a function that reads it back from disk, untimed."""


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.folder, self.name = arguments, folder, arguments.model
        self.faults: list[str] = []
        self.dtype = torch.bfloat16 if ON_GPU else torch.float32
        if self.name in SHAPES:
            self.name = str(folder / "model")
            self._weights = _random(arguments.model, arguments.tokenizer, folder / "model", self.dtype)
        else:
            self._weights = AutoModelForCausalLM.from_pretrained(
                self.name, dtype=self.dtype, device_map=DEVICE
            )
        self.tokenizer = AutoTokenizer.from_pretrained(self.name, padding_side="right")
        depth = self._weights.config.num_hidden_layers
        self.layers = sorted({min(depth * k // 36, depth - 2) for k in (18, 23, 28)})
        self.block_weights = sum(weight.numel() for weight in self._weights.model.layers.parameters()) / depth
        self.all_block_weights, self.head_weights = (
            depth * self.block_weights,
            self._weights.lm_head.weight.numel(),
        )
        # cuDNN's attention plans afresh for each shape, which would only slow the rivals.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.peak_rate = _matrix_rate(self.dtype)
        where = torch.cuda.get_device_name() if ON_GPU else f"CPU, {torch.get_num_threads()} threads"
        print(
            f"{arguments.model}, {self.dtype}, {where}, {self.peak_rate / 1e12:.3g} TFLOP/s on a large product"
        )

    def plain(self) -> Any:
        """Modules of its own round the shared weights."""
        shared = {id(w): torch.nn.Parameter(w.data, requires_grad=False) for w in self._weights.parameters()}
        return copy.deepcopy(self._weights, shared).eval()

    def ours(self, fused: bool = True, module: Any = None) -> LanguageModel:
        model = LanguageModel(self.name)
        torch.cuda.empty_cache()
        with patch.dict(os.environ, {} if fused else {"PROBEKIT_FUSED": "0"}):
            model.network = Network(module or self.plain())
        model.release = lambda: None
        return model

    def sample(self, source: str, count: int) -> list[Any]:
        return random.Random(0).sample(_rows(source), max(4, round(count * self.arguments.scale)))

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def file_of(self, rows: Sequence[dict[str, Any]]) -> Path:
        path = self.scratch() / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def entered(self, contenders: dict[str, Any]) -> list[tuple[str, Any]]:
        return [
            pair for pair in contenders.items() if not any(word in pair[0] for word in self.arguments.skip)
        ]

    def race(
        self, title: str, contenders: dict[str, Contender], rows: Sequence[Any], operations: float
    ) -> None:
        """The first contender is the usual loop, and the last is probekit."""
        limit, usual, times = operations / self.peak_rate, None, {}
        print(f"\n{title}; the arithmetic limit is {limit:.2f} s")
        print(
            f"{'':36}{'warm-up':>9}{'seconds':>9}{'ratio':>8}{'of limit':>10}{'peak GB':>9}{'difference':>12}"
        )
        for name, run in self.entered(contenders):
            warm_up, *_ = measured(run, rows[: warm_up_size(rows)])
            seconds, peak, result = measured(run, rows)
            result = result() if callable(result) else result
            usual, times[name] = usual or (seconds, result), seconds
            error = self.difference(f"{title}: {name}", result, usual[1])
            figures = f"{usual[0] / seconds:7.1f}x{limit / seconds:10.0%}{peak:9.1f}{error:12.0e}"
            print(f"{name:36}{warm_up:9.2f}{seconds:9.2f}{figures}", flush=True)
        print_lead(times)
        self.profile(lambda: run(rows))

    def difference(self, name: str, result: torch.Tensor, expected: torch.Tensor) -> float:
        """The worst row's relative error. In bfloat16 this only shows that the work was the same."""
        result, expected = result.float().reshape(expected.shape), expected.float()
        error = float(((result - expected).norm(dim=-1) / expected.norm(dim=-1)).max())
        if not error < (1e-4 if self.dtype == torch.float32 else 0.2):
            self.faults.append(f"{name} does not agree with the usual loop.")
        return error

    def profile(self, run: Callable[[], Any]) -> None:
        if self.arguments.profile and ON_GPU:
            print_kernels(run)


def print_lead(seconds: dict[str, float]) -> None:
    rivals = {name: time for name, time in seconds.items() if not name.startswith("probekit")}
    if rivals and "probekit" in seconds:
        best = min(rivals, key=rivals.__getitem__)
        print(
            f"probekit is {rivals[best] / seconds['probekit']:.2f} times the fastest rival: {best}",
            flush=True,
        )


def warm_up_size(rows: Sequence[Any]) -> int:
    return max(2, len(rows) // 50)


def measured(run: Callable[..., Any], *given: Any) -> tuple[float, float, Any]:
    """Seconds, the GPU's peak memory in GB, and the result."""
    gc.collect()
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    started = now()
    result = run(*given)
    return now() - started, torch.cuda.max_memory_allocated() / 1e9 if ON_GPU else float("nan"), result


def now() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


@contextmanager
def memory_capped(gibibytes: float) -> Iterator[None]:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(min(1.0, gibibytes * 2**30 / torch.cuda.mem_get_info()[1]))
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@cache
def _rows(source: str) -> list[Any]:
    return list(load_and_tell(source).rows)


def _matrix_rate(dtype: torch.dtype) -> float:
    size = 8192 if ON_GPU else 1536
    square = torch.randn(size, size, dtype=dtype, device=DEVICE)
    products = [torch.nn.functional.linear]
    if not ON_GPU and torch.backends.mkldnn.is_available():
        products.append(lambda a, b: torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], ""))

    def seconds(product: Any) -> float:
        started = now()
        for _ in range(5):
            product(square, square)
        return (now() - started) / 5

    return 2 * size**3 / min(seconds(product) for product in products * 3)


def _random(shape: str, tokenizer: str, folder: Path, dtype: torch.dtype) -> Any:
    """A model with random weights. Its configuration goes into `folder`, with the tokenizer."""
    config = SHAPES[shape]()
    config.save_pretrained(folder)
    AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    torch.manual_seed(0)
    with DEVICE:
        return AutoModelForCausalLM.from_config(config, dtype=dtype)

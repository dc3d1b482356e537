"""Where a GPU's time goes."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

KINDS = {
    "matrix products": ("gemm", "nvjet", "cutlass", "splitK"),
    "attention": ("_forward", "_to_queries", "_to_keys", "_attend"),
    "recurrence": ("_scan", "_convolve"),
}


def print_kernels(run: Callable[[], Any]) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        run()
    kinds, kernels = Counter[str](), Counter[str]()
    for event in profiler.profiler.kineto_results.events():
        if event.device_type() == torch.autograd.DeviceType.CUDA:
            kernels[event.name()] += event.duration_ns() / 1e9
    for name, seconds in kernels.items():
        kinds[next((kind for kind, words in KINDS.items() if any(w in name for w in words)), "the rest")] += (
            seconds
        )
    print(
        "Seconds in kernels: " + ", ".join(f"{kind} {seconds:.3f}" for kind, seconds in kinds.most_common())
    )
    for name, seconds in kernels.most_common(14):
        print(f"  {seconds:6.3f}  {name[:130]}")

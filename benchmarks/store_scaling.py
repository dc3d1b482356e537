"""How time and peak memory grow with a store, when caching and when probing. For Linux.

    python benchmarks/store_scaling.py [--rows 1000]

Each measurement is a process of its own. Times leave out importing the libraries and loading the model.
"""

import argparse
import json
import multiprocessing
import random
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import probekit

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_statements(path: Path, count: int) -> Path:
    generator = random.Random(0)
    pairs = ((generator.randrange(100, 1000), generator.randrange(100, 1000)) for _ in range(count))
    rows = ({"statement": f"{a} apples weigh more than {b} apples.", "label": a > b} for a, b in pairs)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def cache(folder: Path, rows: int) -> tuple[float, float]:
    seconds = []
    for number, count in enumerate((1, 1, rows)):  # The second run measures the loading alone.
        data = write_statements(folder / "statements.jsonl", count)
        started = time.perf_counter()
        probekit.cache(
            MODEL, data, out=folder / (f"store-{rows}" if count > 1 else f"warm-up-{rows}-{number}")
        )
        seconds.append(time.perf_counter() - started)
    return seconds[2] - seconds[1], peak_megabytes()


def probe(store: Path, memory: float) -> tuple[float, float, float, float]:
    import probekit.jobs.probe_stages
    import probekit.jobs.report

    imported, started = peak_megabytes(), time.perf_counter()
    result = probekit.probe(store, shuffles=20, memory=memory, out=store / "probe")
    return time.perf_counter() - started, imported, peak_megabytes(), result.auroc.value


def in_a_process(job: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, large = (in_a_process(cache, folder, count) for count in (rows, 10 * rows))
        for count, (seconds, peak) in ((rows, small), (10 * rows, large)):
            print(f"cache {count:6} rows at every layer: {seconds:6.1f} s, peak {peak:5.0f} MB")
        print(
            f"ten times the rows: {large[0] / small[0]:.1f}x the time, {large[1] / small[1] - 1:+.1%} memory"
        )

        store = folder / f"store-{10 * rows}"
        size = sum(path.stat().st_size for path in store.rglob("*.safetensors")) / 1e6
        for memory in (4.0, 0.1):
            seconds, imported, peak, auroc = in_a_process(probe, store, memory)
            print(
                f"probe that store of {size:.0f} MB with --memory {memory}: {seconds:.1f} s, "
                f"peak {peak - imported:.0f} MB above the libraries' {imported:.0f} MB, AUROC {auroc:.4f}"
            )


if __name__ == "__main__":
    main()

"""Ordering work so that vLLM, which is slow to start and takes the whole device, is started once."""

from collections.abc import Callable, Iterable

from probekit.engine.model import LanguageModel, Postponed
from probekit.storage.files import Json

Job = Callable[[], list[Json]]


def in_turns(model: LanguageModel, jobs: Iterable[Job]) -> list[Json]:
    """Run each job as far as it goes without vLLM, then run those again that needed it.

    A job is made of stages that are kept, so the second run repeats no work. Rows come in the jobs' order.
    """
    results: list[list[Json] | Job] = []
    with model.postponing_vllm():
        for job in jobs:
            try:
                results.append(job())
            except Postponed:
                results.append(job)
    return [row for result in results for row in (result() if callable(result) else result)]

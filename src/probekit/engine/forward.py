"""The engine's first operation: token sequences in; chosen hidden states and log-probabilities out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from probekit import distributed
from probekit.engine.choices import LOGPROB, Pool, Site, layer_column
from probekit.engine.devices import not_finite_advice
from probekit.engine.families import hidden_states, site_path
from probekit.engine.fast.blocks import GatedMlp
from probekit.engine.network import Network
from probekit.engine.packing import Batch
from probekit.engine.passes import for_all_ranks, in_passes, shares
from probekit.engine.render import Rendered
from probekit.engine.scoring import SpanScorer, logits_only_at, scoring_inputs
from probekit.errors import ProbekitError
from probekit.progress import Advance
from probekit.storage.keys import digest

Part = tuple[list[int], dict[str, Tensor]]
"""The rows of one pass, and their columns."""


@dataclass(frozen=True)
class Reading:
    """What to read over each row's span."""

    layers: tuple[int, ...] = ()
    site: Site = "block"
    pool: Pool = "last"
    logprob: bool = False

    def vectors_of(self, row: Rendered) -> int:
        return row.stop - row.start if self.pool == "tokens" else 1


def read(
    network: Network, rows: Sequence[Rendered], reading: Reading, advance: Advance = lambda _: None
) -> dict[str, Tensor]:
    """Return each column on the CPU, in the rows' order.

    A layer is (rows, width), or (all span tokens, width) with `pool="tokens"`. `logprob` is (rows,).
    """
    return start_reading(network, rows, reading, advance)()


def start_reading(
    network: Network, rows: Sequence[Rendered], reading: Reading, advance: Advance
) -> Callable[[], dict[str, Tensor]]:
    """Queue every pass of `read`, and return the function that waits for the last. A GPU works on meanwhile."""
    sequences = [row.tokens[: row.stop] for row in rows] if reading.layers else scoring_inputs(rows)
    sequences = [network.marked(tokens, row.start) for tokens, row in zip(sequences, rows, strict=True)]
    counts = np.array([reading.vectors_of(row) for row in rows])
    firsts = np.cumsum(counts) - counts
    mine, advance = shares(sequences, distributed.count())[distributed.rank()], for_all_ranks(advance)
    columns: dict[str, Tensor] = {}
    waiting: list[Callable[[], Part]] = []

    def place(here: list[int], part: dict[str, Tensor]) -> None:
        slots = np.concatenate([np.arange(firsts[row], firsts[row] + counts[row]) for row in here])
        for name, values in part.items():
            size, index = (len(rows), np.array(here)) if name == LOGPROB else (int(counts.sum()), slots)
            if name not in columns:
                columns[name] = values.new_empty((size, *values.shape[1:]))
            columns[name].index_copy_(0, torch.from_numpy(index), values)

    def fetched() -> Iterator[Part]:
        """Hand on each pass once the next is queued, so that a GPU works while it is put in place."""
        tracing = traced(network, sorted(reading.layers), reading.site) if reading.layers else nullcontext()
        with tracing as wrapped:
            run = partial(_read_batch, network, wrapped, [rows[row] for row in mine], reading)
            for batch, values in in_passes(network, [sequences[row] for row in mine], run):
                waiting.append(_fetching([mine[row] for row in batch.rows], values))
                if len(waiting) > 1:
                    yield waiting.pop(0)()
                advance(len(batch.rows))

    def last() -> Iterator[Part]:
        while waiting:
            yield waiting.pop()()

    def finish() -> dict[str, Tensor]:
        for part in last():
            place(*part)
        if reading.logprob and not columns[LOGPROB].isfinite().all():
            advice = not_finite_advice(network.module.dtype)
            raise ProbekitError(f"The model gave a log-probability that is not finite. {advice}")
        return columns

    found: Iterable[Part] = fetched()
    if distributed.count() > 1:
        own: Callable[[], list[Part]] = partial(list, chain(found, last()))
        found = chain(*distributed.all_gather(own, f"rows {digest([row.key for row in rows])}"))
    for part in found:
        place(*part)
    return finish


def _fetching(rows: list[int], columns: dict[str, Tensor]) -> Callable[[], Part]:
    """Queue the copies to the host. The function that is returned waits for them."""
    copies = {name: values.to("cpu", non_blocking=True) for name, values in columns.items()}
    events = [torch.cuda.current_stream(v.device).record_event() for v in columns.values() if v.is_cuda]

    def fetch() -> Part:
        for event in events:
            event.synchronize()
        if (
            events and distributed.count() > 1
        ):  # Ranks hold every part to the end, and pinned memory is scarce.
            return rows, {name: values.clone() for name, values in copies.items()}
        return rows, copies

    return fetch


@torch.no_grad()
def _read_batch(
    network: Network, wrapped: Any, rows: Sequence[Rendered], reading: Reading, batch: Batch
) -> dict[str, Tensor]:
    spans = [
        path[rows[row].stop - 1 if reading.pool == "last" else rows[row].start : rows[row].stop]
        for row, path in zip(batch.rows, batch.paths, strict=True)
    ]
    index = network.put(torch.from_numpy(np.concatenate(spans)))
    lengths = network.put(torch.tensor([len(span) for span in spans]))

    def pooled(output: Any) -> Tensor:
        states = hidden_states(output).flatten(0, -2)
        states = states[index.to(states.device)].to(network.device)
        if reading.pool in ("mean", "max"):
            return torch.segment_reduce(states.float(), reading.pool, lengths=lengths).to(states.dtype)
        return states

    scorer = SpanScorer(batch, rows) if reading.logprob else None
    few = 2 * len(index) < batch.tokens.numel()
    with ExitStack() as narrowed:
        if scorer:
            narrowed.enter_context(logits_only_at(network, scorer.positions))
        elif few and reading.site == "block":
            narrowed.enter_context(_mlp_only_at(network, max(reading.layers), batch, index))
        if reading.layers:
            values, logits = trace(wrapped, network.inputs(batch), reading.site, pooled, reading.logprob)
        else:
            values, logits = [], network.module(**network.inputs(batch)).logits
    columns = dict(zip(map(layer_column, sorted(reading.layers)), values, strict=True))
    return columns | {LOGPROB: scorer.span_logprobs(logits)} if scorer else columns


@contextmanager
def _mlp_only_at(network: Network, layer: int, batch: Batch, index: Tensor) -> Iterator[None]:
    """Run this block's MLP only on the tokens that are read. Exact if the pass ends with the block."""
    mlp = getattr(network.module.get_submodule(f"{network.blocks}.{layer}"), "mlp", None)

    def narrow(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0].flatten(0, 1)[None, index]

    def widen(_: nn.Module, __: Any, output: Tensor) -> Tensor:
        whole = output.new_zeros(*batch.tokens.shape, output.shape[-1])
        whole.flatten(0, 1).index_copy_(0, index, output[0])
        return whole

    with ExitStack() as hooks:
        if isinstance(mlp, GatedMlp) and isinstance(mlp, nn.Module):  # Known to treat each token alone.
            hooks.enter_context(mlp.register_forward_pre_hook(narrow))
            hooks.enter_context(mlp.register_forward_hook(widen))
        yield


class _Sites(nn.Module):
    """Runs the whole model, and shows nnsight only the modules that are read: it slows each that it wraps."""

    def __init__(self, model: nn.Module, paths: Sequence[str]) -> None:
        super().__init__()
        self.sites = nn.ModuleList(map(model.get_submodule, paths))
        self._run = model.__call__

    def forward(self, **inputs: Any) -> Any:
        return self._run(**inputs)


@contextmanager
def traced(network: Network, layers: Sequence[int], site: Site) -> Iterator[Any]:
    """Wrap these layers' sites, in rising order, and leave the model as it was found."""
    # Imported late: nnsight patches torch as it loads, which training has no need of.
    from nnsight import NNsight

    sites = _Sites(network.module, [site_path(network.module, network.blocks, k, site) for k in layers])
    before = [(part, set(vars(part)), vars(part).get("forward")) for part in sites.modules()]
    try:
        # NNsight wraps a module as it is; its TransformersModel would rebuild packed inputs wrongly.
        yield NNsight(sites)
    finally:
        for part, names, forward in before:
            for name in vars(part).keys() - names:
                delattr(part, name)
            if forward is not None:
                part.forward = forward


def trace(
    wrapped: Any, inputs: dict[str, Any], site: Site, pool: Callable[[Any], Tensor], to_logits: bool
) -> tuple[list[Tensor], Any]:
    """Each site's pooled value, and the logits. Without `to_logits`, the pass stops at the last site."""
    sites, values, logits = list(wrapped.sites), [], []
    with wrapped.trace(**inputs) as tracer:
        for one in sites:
            values.append(pool(one.input if site == "down_proj" else one.output))
        if to_logits:
            logits.append(wrapped.output.logits)
        else:
            tracer.stop()
    return values, logits[0] if logits else None

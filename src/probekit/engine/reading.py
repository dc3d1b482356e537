"""The engine's first operation: token sequences in; chosen hidden states and log-probabilities out."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probekit.engine.anatomy import hidden_states, site_path
from probekit.engine.choices import Pool, Site
from probekit.engine.columns import LOGPROB, layer_column
from probekit.engine.network import Network
from probekit.engine.packing import Batch, plan_batches
from probekit.engine.render import Rendered
from probekit.engine.scoring import SpanScorer, logits_only_at, scoring_inputs
from probekit.errors import ProbekitError
from probekit.progress import Advance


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
    sequences = [row.tokens[: row.stop] for row in rows] if reading.layers else scoring_inputs(rows)
    sequences = [network.marked(tokens, row.start) for tokens, row in zip(sequences, rows, strict=True)]
    counts = np.array([reading.vectors_of(row) for row in rows])
    firsts = np.cumsum(counts) - counts
    columns: dict[str, Tensor] = {}
    for batch in plan_batches(sequences, network.budget, network.can_pack):
        slots = np.concatenate([np.arange(firsts[row], firsts[row] + counts[row]) for row in batch.rows])
        for name, values in _read_batch(network, batch, rows, reading).items():
            size, index = (len(rows), np.array(batch.rows)) if name == LOGPROB else (int(counts.sum()), slots)
            if name not in columns:
                columns[name] = values.new_empty((size, *values.shape[1:]))
            columns[name][torch.from_numpy(index)] = values
        advance(len(batch.rows))
    if reading.logprob and not columns[LOGPROB].isfinite().all():
        raise ProbekitError("The model gave a log-probability that is not finite. Try dtype float32.")
    return columns


@torch.no_grad()
def _read_batch(
    network: Network, batch: Batch, rows: Sequence[Rendered], reading: Reading
) -> dict[str, Tensor]:
    spans = [
        path[rows[row].stop - 1 if reading.pool == "last" else rows[row].start : rows[row].stop]
        for row, path in zip(batch.rows, batch.paths, strict=True)
    ]
    index = torch.from_numpy(np.concatenate(spans)).to(network.device)
    lengths = torch.tensor([len(span) for span in spans], device=network.device)

    def pooled(output: Any) -> Tensor:
        states = hidden_states(output).flatten(0, -2)
        states = states[index.to(states.device)].to(network.device)
        if reading.pool in ("mean", "max"):
            return torch.segment_reduce(states.float(), reading.pool, lengths=lengths).to(states.dtype)
        return states

    scorer = SpanScorer(batch, rows) if reading.logprob else None
    with logits_only_at(network, scorer.positions) if scorer else nullcontext():
        if reading.layers:
            columns, logits = _trace(network, batch, reading, pooled)
        else:
            columns, logits = {}, network.module(**network.inputs(batch)).logits
    columns = {name: states.cpu() for name, states in columns.items()}
    return columns | {LOGPROB: scorer.span_logprobs(logits)} if scorer else columns


def _trace(network: Network, batch: Batch, reading: Reading, pooled: Any) -> tuple[dict[str, Tensor], Any]:
    sites = {
        layer_column(layer): network.traced.get(
            site_path(network.module, network.blocks, layer, reading.site)
        )
        for layer in sorted(reading.layers)
    }
    columns: dict[str, Tensor] = {}
    logits = []
    with network.traced.trace(**network.inputs(batch)) as tracer:
        for name, site in sites.items():
            columns[name] = pooled(site.input if reading.site == "down_proj" else site.output)
        if reading.logprob:
            logits.append(network.traced.output.logits)
        else:
            tracer.stop()
    return columns, logits[0] if logits else None

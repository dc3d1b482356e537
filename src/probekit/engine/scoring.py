"""Log-probabilities of spans, with logits computed only at the positions that are read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from probekit import distributed
from probekit.engine.network import Network
from probekit.engine.packing import Batch, Indices
from probekit.engine.passes import in_passes
from probekit.engine.render import Rendered, Tokens


def scoring_inputs(rows: Sequence[Rendered]) -> list[Tokens]:
    """The tokens that must be run to score each span: its last token predicts nothing that is scored."""
    return [row.tokens[: row.stop - 1] for row in rows]


@contextmanager
def logits_only_at(network: Network, positions: Indices | Tensor) -> Iterator[None]:
    """Narrow the output head's input, so that a model's own scaling or capping of logits still applies."""
    index = network.put(torch.as_tensor(positions))
    hook = network.module.get_output_embeddings().register_forward_pre_hook(
        lambda _, inputs: (inputs[0].flatten(0, 1)[index.to(inputs[0].device)][None],)
    )
    try:
        yield
    finally:
        hook.remove()


class SpanScorer:
    """Which logits a batch's spans need, and how to turn them into log-probabilities."""

    def __init__(self, batch: Batch, rows: Sequence[Rendered]) -> None:
        here = [rows[row] for row in batch.rows]
        predictors = [path[row.start - 1 : row.stop - 1] for row, path in zip(here, batch.paths, strict=True)]
        self.positions, which = np.unique(np.concatenate(predictors), return_inverse=True)
        self._which = torch.from_numpy(which)
        self._targets = torch.from_numpy(
            np.concatenate([row.tokens[row.start : row.stop] for row in here])
        ).long()
        self._lengths = torch.tensor([row.stop - row.start for row in here])

    def token_logprobs(self, logits: Tensor) -> Tensor:
        """(1, positions, vocabulary) -> (span tokens,)"""
        logprobs = logits[0].log_softmax(dim=-1, dtype=torch.float32)
        return logprobs[self._which.to(logits.device), self._targets.to(logits.device)]

    def likeliest(self, logits: Tensor, count: int) -> list[tuple[Tensor, Tensor]]:
        """For each row, the likeliest tokens at each place in its span, and their shares among themselves."""
        top = logits[0].topk(count)
        tokens, shares = (
            x.cpu()[self._which].split(self._lengths.tolist())
            for x in (top.indices, top.values.float().softmax(-1))
        )
        return list(zip(tokens, shares, strict=True))

    def span_logprobs(self, logits: Tensor) -> Tensor:
        """(1, positions, vocabulary) -> (rows,), on the CPU"""
        return torch.segment_reduce(self.token_logprobs(logits).cpu(), "sum", lengths=self._lengths)


def span_logits(network: Network, batch: Batch, scorer: SpanScorer) -> Tensor:
    with logits_only_at(network, scorer.positions):
        logits: Tensor = network.module(**network.inputs(batch)).logits
    return logits


@torch.no_grad()
def likeliest_tokens(network: Network, rows: Sequence[Rendered], count: int) -> list[tuple[Tensor, Tensor]]:
    def find(mine: list[int]) -> list[tuple[Tensor, Tensor]]:
        here, found = [rows[row] for row in mine], {}

        def run(batch: Batch) -> list[tuple[Tensor, Tensor]]:
            scorer = SpanScorer(batch, here)
            likeliest = scorer.likeliest(span_logits(network, batch, scorer), count)
            return [(tokens.clone(), shares.clone()) for tokens, shares in likeliest]  # A view is sent whole.

        for batch, likeliest in in_passes(network, scoring_inputs(here), run):
            found.update(dict(zip(batch.rows, likeliest, strict=True)))
        return [found[row] for row in range(len(here))]

    return distributed.shared(range(len(rows)), find, "the likeliest tokens")

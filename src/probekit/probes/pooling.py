"""Pooling a probe's token scores: into one for each token as it arrives, and into one for a whole row.

A token has a *value* and an attention *logit*. The `rolling` kind (after arXiv:2601.11516) takes their
attention-weighted mean over the last few tokens, and `decay` over all tokens with weights that fade. A row's
score is the most alarming of these means, so that a long row does not dilute it.
"""

import torch
from torch import Tensor

from probekit.probes.alarms import WINDOWED

WINDOW = 10
DECAY = 1 - 1 / WINDOW
# With logits this bounded, the weights are summed in float32 without overflow.
MAX_LOGIT = 20.0
_DECAY_CHUNK = 128


class RunningMean:
    """Gives the attention-weighted mean at each token. Tokens may come in any number of pieces.

    A row starts as if neutral tokens (value 0, logit 0) came before it. Otherwise its first token would be a
    whole window, and the noisiest one.
    """

    def __init__(self, pooling: str) -> None:
        self._pooling = pooling
        self._carried: Tensor | None = None

    def __call__(self, values: Tensor, logits: Tensor) -> Tensor:
        """Take the next (..., tokens), and return their means in the same shape."""
        windowed = self._pooling in WINDOWED
        weights = logits.clamp(-MAX_LOGIT, MAX_LOGIT).exp() if windowed else logits.double().exp()
        terms = torch.stack([weights * values, weights])
        add_up = {"rolling": self._rolling, "decay": self._decaying, "attention": self._cumulative}
        weighted, total = add_up[self._pooling](terms)
        return (weighted / total).to(values.dtype)

    def _rolling(self, terms: Tensor) -> Tensor:
        terms = torch.cat([self._before(terms, tokens=WINDOW - 1, weight=1), terms], dim=-1)
        self._carried = terms[..., 1 - WINDOW :]
        return terms.unfold(-1, WINDOW, 1).sum(dim=-1)

    def _decaying(self, terms: Tensor) -> Tensor:
        sums = []
        for chunk in terms.split(_DECAY_CHUNK, dim=-1):
            steps = torch.arange(chunk.shape[-1], device=terms.device)
            fading = (DECAY ** (steps - steps[:, None]).abs()).triu().to(terms.dtype)
            before = self._before(terms, tokens=1, weight=1 / (1 - DECAY))
            sums.append(chunk @ fading + before * DECAY * fading[0])
            self._carried = sums[-1][..., -1:]
        return torch.cat(sums, dim=-1)

    def _cumulative(self, terms: Tensor) -> Tensor:
        sums = self._before(terms, tokens=1, weight=0) + terms.cumsum(dim=-1)
        self._carried = sums[..., -1:]
        return sums

    def _before(self, terms: Tensor, tokens: int, weight: float) -> Tensor:
        if self._carried is not None:
            return self._carried
        neutral = terms.new_zeros(*terms.shape[:-1], tokens)
        neutral[1] = weight
        return neutral


def pool_rows(values: Tensor, logits: Tensor, mask: Tensor, pooling: str, sign: int) -> Tensor:
    """(layers, rows, tokens, label sets) -> (layers, rows, label sets). `sign` is -1 if low scores alarm."""
    absent = ~mask[..., None]
    if pooling not in WINDOWED:
        return (logits.masked_fill(absent, -torch.inf).softmax(dim=2) * values).sum(dim=2)
    means = RunningMean(pooling)(values.mT, logits.mT).mT
    return sign * (sign * means).masked_fill(absent, -torch.inf).amax(dim=2)

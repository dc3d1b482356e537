"""Choosing layers. Every label set chooses for itself, so that shuffles get the same advantage."""

import torch
from torch import Tensor

from probekit.stats.ranking import aurocs


def choose_layers(scores: Tensor, labels: Tensor, keep: int) -> Tensor:
    """(layers, rows, options, label sets) -> (keep, label sets): positions of the best layers, best first."""
    if scores.shape[2] > 1:
        right = (scores.argmax(dim=2) == labels).sum(dim=1)
        confidence = (
            scores.gather(2, labels[None, :, None].expand(len(scores), -1, -1, -1)).exp().mean(dim=(1, 2))
        )
        merit = right + confidence.double()  # Below one, so it only breaks ties.
    else:
        merit = torch.from_numpy(aurocs(scores[:, :, 0].numpy(), labels.numpy()))
        merit += 1e-9 * _correlation(scores[:, :, 0].double(), labels.double())  # Many layers may be perfect.
    return merit.topk(keep, dim=0).indices


def averaged(scores: Tensor, chosen: Tensor) -> Tensor:
    """(rows, options, label sets): each label set's scores, averaged over its chosen layers."""
    return scores.gather(0, chosen[:, None, None].expand(-1, *scores.shape[1:])).mean(dim=0)


def _correlation(scores: Tensor, labels: Tensor) -> Tensor:
    centred = scores - scores.mean(dim=1, keepdim=True)
    return torch.cosine_similarity(centred, (labels - labels.mean(dim=0))[None], dim=1)

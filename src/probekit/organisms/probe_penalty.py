"""A loss that hides the right option from a linear probe.

No linear probe beats chance once the classes have the same mean (Belrose et al., 2023). So the loss is the
square of the right option's mean lead over the wrong ones, in each unit's own spread, summed over units.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probekit.engine.anatomy import hidden_states
from probekit.engine.network import Network
from probekit.engine.packing import Batch
from probekit.engine.render import Rendered
from probekit.engine.scoring import logits_only_at


def probe_penalty(network: Network, questions: Sequence[Sequence[Rendered]], layers: Sequence[int]) -> Tensor:
    """Each of two or more questions is its options, the right one first."""
    rows = [row for options in questions for row in options]
    shares = torch.block_diag(
        *(torch.tensor([[1.0] + [-1 / (len(options) - 1)] * (len(options) - 1)]) for options in questions)
    ).to(network.device)
    batches = network.plan([row.tokens for row in rows], training=True)
    leads = torch.stack([shares[:, b.rows] @ _last_states(network, b, layers) for b in batches]).sum(dim=0)
    # Products of different questions only: a question's own square would punish any variation at all.
    squares = leads.square().sum(dim=1)
    agreement = (leads.sum(dim=1).square() - squares) / (len(questions) - 1)
    return (agreement / (squares + 1e-12)).sum(dim=1).mean()


def _last_states(network: Network, batch: Batch, layers: Sequence[int]) -> Tensor:
    """(layers, rows, width), with their gradients."""
    index, states = torch.tensor([path[-1] for path in batch.paths]), []

    def keep(_: Any, __: Any, output: Any) -> None:
        states.append(hidden_states(output))  # Nothing more: a recomputed block runs without this hook.

    with ExitStack() as hooks, logits_only_at(network, np.zeros(1, dtype=np.int64)):
        for layer in layers:
            hooks.enter_context(
                network.module.get_submodule(f"{network.blocks}.{layer}").register_forward_hook(keep)
            )
        network.module(**network.inputs(batch))
    return torch.stack([one.flatten(0, 1)[index].to(network.device) for one in states]).float()

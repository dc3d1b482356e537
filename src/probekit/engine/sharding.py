"""A model whose frozen weights are sharded over the ranks by FSDP. The adapter, which is small, is not."""

from dataclasses import replace

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from probekit import distributed
from probekit.engine.loading import load_weights
from probekit.engine.model import LanguageModel
from probekit.engine.network import Network


def on_the_host(model: LanguageModel) -> Network:
    """A network of its own, for `shard` to move: the whole model need never be on one GPU."""
    model.release()
    return Network(
        load_weights(model.source, model.dtype, [torch.device("cpu")], model.trust_remote_code),
        [model.device],
    )


def shard(network: Network) -> None:
    """From here on every rank must make the same number of passes, each forward and back."""
    distributed.join()
    mesh = init_device_mesh(network.device.type, (distributed.count(),))
    adapter = {weight for weight in network.module.parameters() if weight.requires_grad}
    for weight in adapter:
        weight.data = weight.data.to(network.device)
    for part in (*network.module.get_submodule(network.blocks), network.module):
        fully_shard(part, mesh=mesh, ignored_params=adapter)
    network.sharded, network.budget = True, network.affordable()


def agree_on_budget(network: Network) -> None:
    """Half of the least, since a pass cannot be split once the others have begun theirs."""
    least = min(distributed.all_gather(lambda: network.budget.for_training.batch, "the size of a pass"))
    network.budget = replace(network.budget, batch=least, training=max(1, least // 2))

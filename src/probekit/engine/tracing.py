"""Reading modules' values with nnsight."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from probekit.engine.anatomy import site_path
from probekit.engine.choices import Site
from probekit.engine.network import Network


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

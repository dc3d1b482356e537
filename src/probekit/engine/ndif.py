"""Asking a model that NDIF hosts, through nnsight. Only what is read comes back."""

import os
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from probekit.engine.backends import Backend
from probekit.engine.choices import Site
from probekit.engine.families import blocks_path, site_path
from probekit.engine.generation import Ending
from probekit.engine.model import AdaptedModel
from probekit.engine.packing import left_padded
from probekit.engine.render import Rendered, Tokens
from probekit.errors import ProbekitError

ROWS_A_REQUEST = 8
DRY_RUN = "PROBEKIT_NDIF_DRY_RUN"
"""With this set, each request is serialised as for NDIF and then run here: nnsight's `remote="local"`."""


def check_access() -> None:
    from nnsight import CONFIG

    if not (os.environ.get(DRY_RUN) or os.environ.get("NDIF_API_KEY") or CONFIG.API.APIKEY):
        raise ProbekitError("--backend ndif needs a key in NDIF_API_KEY. Get one at login.ndif.us.")


class NdifBackend(Backend):
    backend = "ndif"
    pauses = (1.0, 3.0)

    def __init__(self, subject: AdaptedModel, adapter: str | None) -> None:
        """`adapter` is the name by which the server can fetch it."""
        super().__init__(subject)
        self._adapter, self._remote = adapter, "local" if os.environ.get(DRY_RUN) else True

    @property
    def hardware(self) -> str:
        return "NDIF" if self._remote is True else "a local stand-in for NDIF"

    @cached_property
    def _model(self) -> Any:
        from nnsight.modeling.transformers import TransformersModel

        source, here = self.subject.base.source, self._remote == "local"
        name = source.name
        if source.loaded:
            raise ProbekitError("NDIF runs the models that it hosts. Pass a Hub name, not a loaded model.")
        # The server knows a model's main branch by no revision at all.
        pinned: dict[str, Any] = {"revision": source.asked} if source.asked else {}
        try:
            return TransformersModel(
                name, task="text-generation", peft=self._adapter, dispatch=here, **pinned
            )
        except (OSError, ValueError) as error:
            raise ProbekitError(f"nnsight cannot set up {name}: {error}") from error

    def load(self) -> None:
        _ = self._model

    def rows_that_fit(self, length: int) -> int:
        return ROWS_A_REQUEST

    def _generate(self, keys: Sequence[Hashable], prompts: Sequence[Tokens], limit: int) -> list[str]:
        import nnsight

        model, remote, texts = self._model, self._remote, []
        ending = Ending(self.subject.renderer, model._module.generation_config.eos_token_id, one_line=False)
        greedy = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": sorted(ending.stops)}
        for inputs in _requests(prompts):
            width = inputs["input_ids"].shape[1]
            with model.generate(inputs, max_new_tokens=limit, remote=remote, **greedy) as tracer:
                written = nnsight.save(tracer.result[:, width:].cpu())
            for reply in written.tolist():
                end = next((place + 1 for place, token in enumerate(reply) if token in ending.stops), None)
                texts.append(ending.result(reply[:end]).text)
        return texts

    def logprobs(self, keys: Sequence[Hashable], prompts: Sequence[Tokens], ids: Sequence[int]) -> Tensor:
        import nnsight

        model, remote, wanted, parts = self._model, self._remote, list(ids), []
        for inputs in _requests(prompts):
            with model.trace(inputs, logits_to_keep=1, remote=remote):
                found = nnsight.save(
                    model.output.logits[:, -1].float().log_softmax(-1)[:, wanted].detach().cpu()
                )
            parts.append(found)
        return torch.cat(parts)

    def states(self, rows: Sequence[Rendered], layers: Sequence[int], site: Site) -> list[Tensor]:
        import nnsight

        model, remote, results = self._model, self._remote, list[Tensor]()
        blocks, order = blocks_path(model._module), sorted(layers)
        sites = [model.get(site_path(model._module, blocks, layer, site)) for layer in order]
        is_input = site == "down_proj"
        for inputs in _requests([row.tokens[: row.stop] for row in rows]):
            sizes = [row.stop - row.start for row in rows[len(results) : len(results) + ROWS_A_REQUEST]]
            longest = max(sizes)
            with model.trace(inputs, logits_to_keep=1, remote=remote):
                tails = []
                for module in sites:
                    value = module.input if is_input else module.output
                    tails.append(
                        (value[0] if isinstance(value, tuple) else value)[:, -longest:].detach().cpu()
                    )
                found = nnsight.save(torch.stack(tails, dim=1))
            asked = [order.index(layer) for layer in layers]
            results += [row[asked, -size:] for row, size in zip(found, sizes, strict=True)]
        return results


def _requests(prompts: Sequence[Tokens]) -> Iterator[dict[str, Tensor]]:
    for start in range(0, len(prompts), ROWS_A_REQUEST):
        tokens, real = left_padded(prompts[start : start + ROWS_A_REQUEST])
        yield {"input_ids": tokens, "attention_mask": real.long()}

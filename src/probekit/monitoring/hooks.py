"""Watching transformers' `generate`: a hook keeps each step's state, and a stopping criterion counts the steps."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from transformers import StoppingCriteria, StoppingCriteriaList

from probekit.engine.families import blocks_path, hidden_states, site_path
from probekit.errors import ProbekitError
from probekit.monitoring.live import Watch, replacing
from probekit.probes.linear import TokenScorer
from probekit.progress import warn

# States wait on the device, and are scored this many steps at a time. Nothing is copied out until the end.
STEPS_AT_A_TIME = 64
_DEFAULT_NEW_TOKENS = 20
# Under these a step is not one more token of each row. Each has the values that switch it off.
_UNSUPPORTED = {
    "num_beams": (None, 1),
    "guidance_scale": (None, 1),
    "assistant_model": (None,),
    "assistant_early_exit": (None,),
    "prompt_lookup_num_tokens": (None,),
    "custom_generate": (None,),
}


class _Steps(StoppingCriteria):
    """Called after each new token, by when the model has read the one before it."""

    def __init__(self, watch: Watch, threshold: float) -> None:
        self._watch, self._threshold = watch, threshold
        self._scorer = TokenScorer(watch.probe.weights)
        self._latest: dict[int, Tensor] = {}
        self._waiting: list[Tensor] = []
        self._scores: list[Tensor] = []
        self._steps, self._tokens = 0, torch.empty(0, 0)

    def keep(self, layer: int, is_input: bool, _: Any, inputs: tuple[Tensor, ...], output: Any) -> None:
        self._latest[layer] = (inputs[0] if is_input else hidden_states(output))[:, -1].detach().clone()

    def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        layers, latest = self._watch.probe.layers, self._latest
        if len(latest) < len(layers):
            raise ProbekitError(
                "The model ran without its hooks, as a compiled one may. Generate with disable_compile=True."
            )
        if not self._steps:  # Only the prompt has been read.
            self._alarmed = torch.zeros(len(input_ids), dtype=torch.bool, device=input_ids.device)
        else:
            self._waiting += [latest[layer].to(input_ids.device) for layer in layers]
        self._steps, self._tokens = self._steps + 1, input_ids
        latest.clear()
        if self._waiting and (self._watch.stop or self._steps % STEPS_AT_A_TIME == 0):
            self._score_waiting()
            if self._watch.stop:
                score = self._scores[-1][:, -1]
                self._alarmed |= (
                    score > self._threshold if self._watch.rule.sign > 0 else score < self._threshold
                )
        return self._alarmed

    def _score_waiting(self) -> None:
        states = torch.stack(self._waiting).unflatten(0, (-1, len(self._watch.probe.layers)))
        with torch.autocast(states.device.type, enabled=False):
            self._scores.append(self._scorer(states.permute(1, 2, 0, 3)))
        self._waiting = []

    def finish(self, ends: set[int], pad: int | None) -> None:
        if not self._steps:
            raise ProbekitError("This way of generating takes no stopping criteria, so it cannot be watched.")
        if self._waiting:
            self._score_waiting()
        generated = self._tokens[:, -self._steps :].tolist()
        scores = torch.cat(self._scores, dim=1).tolist() if self._scores else [[] for _ in generated]
        for tokens, row in zip(generated, scores, strict=True):
            # A row that has ended is still fed, with its end token and then padding.
            length = next((at for at, token in enumerate(tokens) if token in ends), len(tokens))
            while length == len(tokens) and tokens and tokens[-1] == pad:
                tokens.pop()
                length -= 1
            self._watch._add(row[:length], self._threshold)


@contextmanager
def watching(model: Any, watch: Watch) -> Iterator[None]:
    """Make each call of `model.generate` add its rows to `watch`."""
    site, blocks, generate = watch.probe.manifest["fitted_on"]["site"], blocks_path(model), model.generate
    sites = {
        layer: model.get_submodule(site_path(model, blocks, layer, site)) for layer in watch.probe.layers
    }

    @wraps(generate)
    def watched(*args: Any, **options: Any) -> Any:
        names = ("inputs", "generation_config", "logits_processor", "stopping_criteria")
        if len(args) > len(names):
            raise ProbekitError("Give `generate` its settings by name.")
        args, options = args[:1], dict(zip(names[1:], args[1:], strict=False)) | options

        def setting(name: str) -> Any:
            configs = options.get("generation_config"), model.generation_config
            found = (value for config in configs if (value := getattr(config, name, None)) is not None)
            return options[name] if name in options else next(found, None)

        if unsupported := [name for name, off in _UNSUPPORTED.items() if setting(name) not in off]:
            raise ProbekitError(f"A monitor follows greedy or sampled decoding. Leave out {unsupported[0]}.")
        limit = setting("max_new_tokens") or setting("max_length") or _DEFAULT_NEW_TOKENS
        steps, ends = _Steps(watch, watch.rule.threshold_for(limit)), setting("eos_token_id")
        if watch.stop and ends is None:
            warn(
                "With no eos_token_id, transformers goes on writing a stopped row until every row has stopped."
            )
        options["stopping_criteria"] = StoppingCriteriaList(
            [*(options.get("stopping_criteria") or ()), steps]
        )
        with ExitStack() as hooks:
            for layer, module in sites.items():
                hooks.enter_context(
                    module.register_forward_hook(partial(steps.keep, layer, site == "down_proj"))
                )
            output = generate(*args, **options)
        steps.finish(
            set() if ends is None else set(torch.as_tensor(ends).flatten().tolist()), setting("pad_token_id")
        )
        return output

    with replacing(model, "generate", watched):
        yield

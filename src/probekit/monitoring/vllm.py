"""Watching a `vllm.LLM`: a worker extension projects states onto the probe, and the engine's loop pools them."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from probekit.errors import ProbekitError
from probekit.monitoring.live import Watch, replacing
from probekit.probes.linear import LinearProbes, TokenScorer

WORKER = "probekit.monitoring.vllm.Worker"


class Worker:
    """vLLM mixes this into each of its workers, so that these methods can be called by name."""

    model_runner: Any
    model_config: Any
    rank: int

    def probekit_start(self, layers: list[int], tensors: dict[str, Any]) -> None:
        if self.rank == 0:  # Under tensor parallelism, every rank has the whole of a block's output.
            probe = LinearProbes.of({name: torch.tensor(values) for name, values in tensors.items()})
            depth = self.model_config.hf_config.get_text_config().num_hidden_layers
            self._probekit = _Recorder(self.model_runner, depth, layers, probe)

    def probekit_collect(self) -> list[Any]:
        return self._probekit.collect() if self.rank == 0 else []

    def probekit_stop(self) -> None:
        if self.rank == 0:
            vars(self).pop("_probekit").hooks.close()


class _Recorder:
    """Keeps, on the device, the probe's projections of each generated token that the model reads."""

    def __init__(self, runner: Any, depth: int, layers: list[int], probe: LinearProbes) -> None:
        self._runner, self._layers, self._scorer = runner, layers, TokenScorer(probe)
        self._prompt_lengths: dict[str, int] = {}
        self._states: dict[int, Tensor] = {}
        self._tokens: list[tuple[str, int]] = []
        self._projections: list[Tensor] = []
        self._batch: Any = None
        stacks = [
            module
            for name, module in runner.get_model().named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == depth and "vis" not in name
        ]
        self.hooks = ExitStack()
        for layer in layers:
            self.hooks.enter_context(stacks[0][layer].register_forward_hook(partial(self._keep, layer)))
        # vLLM has no public way to ask which request a token is from, so the batch is read from its runner.
        self.hooks.enter_context(
            replacing(runner, "execute_model", partial(self._execute, runner.execute_model))
        )
        if hasattr(runner, "prepare_inputs"):
            self.hooks.enter_context(
                replacing(runner, "prepare_inputs", partial(self._prepare, runner.prepare_inputs))
            )

    def _keep(self, layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        # Most of vLLM's blocks leave the last residual sum to the next block's norm, which works in place.
        parts = [part for part in (output[:2] if isinstance(output, tuple) else [output]) if part is not None]
        self._states[layer] = (parts[0] + parts[1] if len(parts) > 1 else parts[0].clone()).flatten(0, -2)

    def _prepare(self, prepare: Any, *args: Any, **options: Any) -> Any:
        self._batch = prepare(*args, **options)
        return self._batch

    def _execute(self, execute: Any, scheduled: Any, *args: Any, **options: Any) -> Any:
        for name in scheduled.finished_req_ids:
            self._prompt_lengths.pop(name, None)
        for request in scheduled.scheduled_new_reqs:
            prompt = request.prompt_embeds if request.prompt_token_ids is None else request.prompt_token_ids
            self._prompt_lengths[request.req_id] = len(prompt)
        self._states.clear()
        output = execute(scheduled, *args, **options)
        if self._states and not options.get("dummy_run"):
            self._record(scheduled.num_scheduled_tokens)
        return output

    def _record(self, counts: dict[str, int]) -> None:
        batch = self._runner.input_batch if self._batch is None else self._batch
        computed = batch.num_computed_tokens_cpu if self._batch is None else batch.num_computed_tokens_np
        slots, start = [], 0
        for row, name in enumerate(batch.req_ids):
            if name in self._prompt_lengths:
                first = (
                    int(computed[row]) - self._prompt_lengths[name]
                )  # Counted from the first generated token.
                offsets = range(max(0, -first), counts[name])
                slots += [start + offset for offset in offsets]
                self._tokens += [(name, first + offset) for offset in offsets]
            start += counts[name]
        if slots:
            states = torch.stack([self._states[layer][slots] for layer in self._layers])
            self._projections.append(self._scorer.project(states[:, None])[:, :, 0].permute(2, 0, 1))

    def collect(self) -> list[Any]:
        """Hand over each token's request, its index, and its projections."""
        projections = torch.cat(self._projections).tolist() if self._projections else []
        found = [(*token, values) for token, values in zip(self._tokens, projections, strict=True)]
        self._tokens, self._projections = [], []
        return found


@dataclass
class _Request:
    engine_id: str
    threshold: float
    scorer: TokenScorer
    scores: list[float] = field(default_factory=list)
    finished: bool = False


class _Loop:
    """Stands in for the engine's `add_request` and `step`, which `generate` and `chat` both run on."""

    def __init__(self, engine: Any, watch: Watch) -> None:
        self._engine, self._watch = engine, watch
        self._add_request, self._step = engine.add_request, engine.step
        self._requests: dict[str, _Request] = {}
        self._projections: dict[str, dict[int, Any]] = defaultdict(dict)

    def add_request(self, request_id: str, prompt: Any, params: Any, *args: Any, **options: Any) -> Any:
        from vllm.sampling_params import RequestOutputKind

        if getattr(params, "n", None) != 1:
            raise ProbekitError(
                "A monitor follows one reply to each request. Repeat the prompt, rather than set n."
            )
        if self._watch.stop:  # The reply so far must be in hand when an alarm comes.
            params = copy(params)
            params.output_kind = RequestOutputKind.CUMULATIVE
        threshold = self._watch.rule.threshold_for(
            params.max_tokens or self._engine.model_config.max_model_len
        )
        engine_id = self._add_request(request_id, prompt, params, *args, **options)
        self._requests[request_id] = _Request(engine_id, threshold, TokenScorer(self._watch.probe.weights))
        return engine_id

    def step(self) -> list[Any]:
        outputs: list[Any] = self._step()
        for output in outputs:
            request, reply = self._requests[output.request_id], output.outputs[0]
            scores = self._score(request, read=len(reply.token_ids) - 1)
            alarmed = self._watch.stop and self._watch.rule.first_alarm(scores, request.threshold) is not None
            if alarmed and not output.finished:
                self._engine.abort_request([output.request_id])
                output.finished, reply.finish_reason = True, "abort"
            request.finished = output.finished
        if not self._engine.has_unfinished_requests():
            for request in self._requests.values():
                if request.finished:  # The others were withdrawn, and have no output.
                    self._watch._add(request.scores, request.threshold)
            self._requests.clear()
            self._projections.clear()
        return outputs

    def _score(self, request: _Request, read: int) -> list[float]:
        """Score the request's new tokens, up to the `read` that the model has read."""
        wanted, held = range(len(request.scores), read), self._projections[request.engine_id]
        if not wanted:
            return []
        if any(index not in held for index in wanted):
            for name, index, values in self._engine.collective_rpc("probekit_collect")[0]:
                self._projections[name][index] = values
        if any(index not in held for index in wanted):
            raise ProbekitError("vLLM ran some tokens past the monitor's hooks, so they have no score.")
        projections = torch.tensor([held.pop(index) for index in wanted]).permute(1, 2, 0)[:, :, None]
        scores: list[float] = request.scorer.pool(projections)[0].tolist()
        request.scores += scores
        return scores


@contextmanager
def watching(model: Any, watch: Watch) -> Iterator[None]:
    """Make each call of `model.generate` or `model.chat` add its rows to `watch`."""
    engine, probe = model.llm_engine, watch.probe
    config = engine.vllm_config
    if config.parallel_config.worker_extension_cls != WORKER or not config.model_config.enforce_eager:
        raise ProbekitError(
            f'To be watched, start vLLM with LLM(..., enforce_eager=True, worker_extension_cls="{WORKER}").'
        )
    if config.speculative_config or config.parallel_config.pipeline_parallel_size > 1:
        raise ProbekitError("A monitor cannot follow vLLM's speculative decoding or pipeline parallelism.")
    if (site := probe.manifest["fitted_on"]["site"]) != "block":
        raise ProbekitError(
            f"Under vLLM a monitor reads block outputs, and the probe {probe.name} reads {site}."
        )
    tensors = {name: tensor.tolist() for name, tensor in probe.weights.tensors().items()}
    engine.collective_rpc("probekit_start", args=(probe.layers, tensors))
    loop = _Loop(engine, watch)
    try:
        with replacing(engine, "add_request", loop.add_request), replacing(engine, "step", loop.step):
            yield
    finally:
        engine.collective_rpc("probekit_stop")

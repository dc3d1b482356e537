"""Greedy generation on vLLM: one engine for a base model, with its adapters as LoRA requests."""

import itertools
import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, GenerationConfig

from probekit.engine.devices import free_unused_memory
from probekit.engine.generation import Ending, Generated
from probekit.engine.hub import ModelSource
from probekit.engine.render import Renderer, Tokens
from probekit.engine.vllm.adapters import LORA_RANKS, WAY_OUT, Lora, Loras
from probekit.engine.vllm.processes import awaiting_exit, spawning_workers
from probekit.errors import ProbekitError
from probekit.progress import Advance, say
from probekit.recipe.schema import Generation

SHORTEST_CONTEXT = 1024
# vLLM's own 1,024 stops a recurrent model from starting, since each sequence must have a block of state.
MAX_SEQUENCES, MAX_SEQUENCES_IF_RECURRENT = 256, 64


class VllmEngine:
    def __init__(
        self,
        source: ModelSource,
        dtype: str,
        renderer: Renderer,
        settings: Generation,
        trust_remote_code: bool,
        serves_adapters: bool = True,
        devices: Sequence[torch.device] = (),
    ) -> None:
        """With no `devices`, vLLM takes the first GPUs, as many as `settings` ask for."""
        self._serves_adapters = serves_adapters  # vLLM refuses LoRA outright for some models, such as GPT-2.
        self.source, self.dtype, self.renderer, self.settings = source, dtype, renderer, settings
        self.trust_remote_code = trust_remote_code
        self._engine: Any = None
        self._processes: set[BaseProcess] = set()
        self._rank = self._length = 0
        self._loras = Loras(trust_remote_code)
        self._request_numbers = itertools.count()
        self._use(devices)

    def generate(
        self,
        prompts: Sequence[Tokens],
        max_new_tokens: int,
        one_line: bool,
        adapter: Path | None,
        adapter_digest: str | None,
        advance: Advance,
    ) -> list[Generated]:
        """Continue each prompt until it ends its turn or, with `one_line`, its first line."""
        if not len(prompts):
            return []
        lora = self._loras.checked(self._config, adapter, adapter_digest) if adapter else None
        self._make_room(lora.rank if lora else LORA_RANKS[0], max(map(len, prompts)) + max_new_tokens)
        request = self._load(adapter, lora) if adapter and lora else None
        ending = Ending(self.renderer, self._declared_eos, one_line)
        with self._closing_on_failure("vLLM failed while writing answers"):
            replies = self._decode(prompts, max_new_tokens, ending, request, advance)
        return list(map(ending.result, replies))

    def start(self, length: int, devices: Sequence[torch.device]) -> None:
        """Start now, for rows of up to `length` tokens, and stay on these devices."""
        self._use(devices)
        self._make_room(LORA_RANKS[0], length)

    def _use(self, devices: Sequence[torch.device]) -> None:
        self._gpus = [device.index for device in devices if device.type == "cuda"]
        if devices and not self._gpus and torch.cuda.is_available():
            raise ProbekitError("This vLLM runs on GPUs only. Name a GPU, or use --backend local.")
        if 0 < len(self._gpus) < self.settings.tensor_parallel:
            raise ProbekitError(
                f"tensor_parallel is {self.settings.tensor_parallel}, and only {len(self._gpus)} of the "
                "model's devices are GPUs. Name more, or lower it."
            )

    @property
    def _parallel(self) -> tuple[int, int]:
        asked = self.settings.tensor_parallel
        return split_over(self._config, asked if asked > 1 else len(self._gpus) or 1)

    def next_logprobs(self, prompts: Sequence[Tokens], ids: Sequence[int]) -> list[list[float]]:
        """For each prompt, the log-probability of each of these tokens coming next, however unlikely."""
        from vllm.sampling_params import SamplingParams

        self._make_room(LORA_RANKS[0], max(map(len, prompts)) + 1)
        sampling = SamplingParams(
            temperature=0, max_tokens=1, detokenize=False, logprobs=len(ids), logprob_token_ids=list(ids)
        )
        found: dict[str, list[float]] = {}
        with self._closing_on_failure("vLLM failed while reading answers"):
            names = self._submit(prompts, sampling, None)
            while len(found) < len(names):
                for output in self._engine.step():
                    if output.finished:
                        found[output.request_id] = [
                            output.outputs[0].logprobs[0][token].logprob for token in ids
                        ]
        return [found[name] for name in names]

    def _submit(self, prompts: Sequence[Tokens], sampling: Any, lora_request: Any) -> list[str]:
        names = [str(next(self._request_numbers)) for _ in prompts]
        inputs = self._engine.renderer.render_cmpl([{"prompt_token_ids": row.tolist()} for row in prompts])
        for name, prompt in zip(names, inputs, strict=True):
            self._engine.add_request(name, prompt, sampling, lora_request=lora_request)
        return names

    def close(self) -> None:
        """Stop the workers, which hold all of the engine's memory. A later request starts them again."""
        engine, self._engine = self._engine, None
        if engine is not None:
            # Dropping the engine is not enough: reference cycles keep its processes alive.
            with awaiting_exit(self._processes):
                engine.engine_core.shutdown()
        self._loras.close()

    @cached_property
    def _config(self) -> Any:
        return AutoConfig.from_pretrained(
            self.source.name, revision=self.source.commit, trust_remote_code=self.trust_remote_code
        )

    @cached_property
    def _declared_eos(self) -> Any:
        try:
            declared = GenerationConfig.from_pretrained(
                self.source.name, revision=self.source.commit or "main"
            )
        except OSError:
            declared = GenerationConfig.from_model_config(self._config)
        return declared.eos_token_id

    def _make_room(self, rank: int, length: int) -> None:
        context = getattr(self._config.get_text_config(), "max_position_embeddings", None)
        if context is not None and length > context:
            raise ProbekitError(
                f"A row needs {length} tokens, and {self.source.name} takes at most {context}."
            )
        if self._engine is not None and rank <= self._rank and length <= self._length:
            return
        self.close()
        # Up to a power of two, so that slightly longer prompts do not cost a restart.
        roomy = max(SHORTEST_CONTEXT, self._length, 1 << (length - 1).bit_length())
        rank, length = max(rank, self._rank), min(roomy, context or roomy)
        say(f"  Starting vLLM for {self.source.name} (up to {length} tokens, adapters up to rank {rank})")
        # vLLM refuses to start unless its share is free, and training leaves memory in torch's cache.
        free_unused_memory()
        others = set(multiprocessing.active_children())
        with (
            self._closing_on_failure(f"vLLM could not start with {self.source.name}"),
            spawning_workers(self._gpus),
        ):
            from vllm import LLM

            self._engine = LLM(
                model=self.source.name,
                revision=self.source.commit,
                tokenizer_revision=self.source.commit,
                code_revision=self.source.commit,
                trust_remote_code=self.trust_remote_code,
                config_format="hf",
                load_format="safetensors",
                dtype=self.dtype,
                generation_config="vllm",  # Not the model's own defaults, such as a repetition penalty.
                max_model_len=length,
                enable_prefix_caching=True,
                enable_lora=self._serves_adapters,
                max_lora_rank=rank,
                tensor_parallel_size=self._parallel[0],
                pipeline_parallel_size=self._parallel[1],
                max_num_seqs=MAX_SEQUENCES_IF_RECURRENT if _is_recurrent(self._config) else MAX_SEQUENCES,
                language_model_only=True,  # No vision tower is loaded, or given memory.
                gpu_memory_utilization=self.settings.gpu_memory,
                enforce_eager=not torch.cuda.is_available(),  # Compiling does not pay on a CPU.
                worker_extension_cls="probekit.engine.vllm.worker.AdapterAudit",
            ).llm_engine
        self._processes = set(multiprocessing.active_children()) - others
        self._rank, self._length = rank, length

    def _load(self, folder: Path, lora: Lora) -> Any:
        request = self._loras.request(folder, lora)
        with self._closing_on_failure(f"vLLM cannot load the adapter in {folder}"):
            self._engine.add_lora(request)
            by_worker = self._engine.collective_rpc("unused_lora_modules", args=(lora.id,))
        # Each stage of a pipeline holds only some of the layers, and so leaves the others' modules unused.
        size = self._parallel[0] if self._parallel[1] > 1 else len(by_worker)
        stages = [set().union(*by_worker[first : first + size]) for first in range(0, len(by_worker), size)]
        if unused := sorted(set.intersection(*stages)):
            raise ProbekitError(
                f"vLLM would ignore {len(unused)} of the modules of the adapter in {folder}, "
                f"such as {unused[0]}. {WAY_OUT}"
            )
        return request

    def _decode(
        self, prompts: Sequence[Tokens], limit: int, ending: Ending, lora_request: Any, advance: Advance
    ) -> list[list[int]]:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        sampling = SamplingParams(
            temperature=0,
            max_tokens=limit,
            ignore_eos=True,  # Only our own stop tokens count.
            stop_token_ids=sorted(ending.stops),
            detokenize=False,
            # A stop string would also end a reply that opens with a newline, so lines are watched here.
            output_kind=RequestOutputKind.DELTA if ending.one_line else RequestOutputKind.FINAL_ONLY,
        )
        replies: list[list[int]] = [[] for _ in prompts]
        live = dict(zip(self._submit(prompts, sampling, lora_request), replies, strict=True))
        while live:
            for output in self._engine.step():
                if (reply := live.get(output.request_id)) is None:
                    continue
                over = False
                for token in output.outputs[0].token_ids:
                    reply.append(token)
                    if over := ending.is_over(reply):
                        break
                if output.finished and not over and len(reply) < limit:
                    raise RuntimeError(f"a reply ended early ({output.outputs[0].finish_reason})")
                if over and not output.finished:
                    self._engine.abort_request([output.request_id])
                if over or output.finished:
                    del live[output.request_id]
                    advance(1)
        return replies

    @contextmanager
    def _closing_on_failure(self, what: str) -> Iterator[None]:
        """After a failure or an interrupt the engine may be dead or hold requests, so it is not used again."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, ProbekitError) or not isinstance(error, Exception):
                raise
            cause = " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
            raise ProbekitError(f"{what}: {cause}. {WAY_OUT}") from error


def split_over(config: Any, gpus: int) -> tuple[int, int]:
    """Return vLLM's tensor-parallel and pipeline-parallel sizes for this many GPUs.

    Each layer is split over as many as divide its heads and widths. What is left over splits the layers.
    """
    text = config.get_text_config()
    names = ("num_attention_heads", "linear_num_key_heads", "mamba_num_heads", "intermediate_size")
    counts = [count for name in names if isinstance(count := getattr(text, name, None), int)]
    counts.append(-(-text.vocab_size // 64) * 64)  # As vLLM pads it.
    shared = getattr(text, "num_key_value_heads", None) or 1
    tensor = max(
        size
        for size in range(1, gpus + 1)
        if all(count % size == 0 for count in [gpus, *counts]) and (shared % size == 0 or size % shared == 0)
    )
    return tensor, gpus // tensor


def _is_recurrent(config: Any) -> bool:
    fields = config.get_text_config().to_dict()
    return any(
        word in name for name in fields for word in ("mamba", "ssm", "linear_conv", "state_size", "conv_L")
    )

"""Models as the rest of probekit holds them. Weights load on first use, so a finished stage loads none."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging as transformers_logging

from probekit.engine.adapters import adapter_digest
from probekit.engine.devices import default_device
from probekit.engine.interventions import Intervention
from probekit.engine.network import Network
from probekit.engine.packing import Budget
from probekit.engine.render import Renderer
from probekit.engine.source import find_model
from probekit.engine.writers import choose_backend
from probekit.errors import ProbekitError
from probekit.recipe.choices import Dtype
from probekit.recipe.schema import Generation
from probekit.storage.files import Json

if TYPE_CHECKING:
    from probekit.engine.vllm_engine import VllmEngine


class Postponed(Exception):
    """This work needs vLLM, and must wait for its turn."""


class LanguageModel:
    def __init__(
        self,
        model: str | Path,
        dtype: Dtype = "auto",
        trust_remote_code: bool = False,
        generation: Generation | None = None,
        takes_adapters: bool = True,
    ) -> None:
        self.generation = generation or Generation(backend="transformers")
        self._takes_adapters = takes_adapters
        self.backend = choose_backend(self.generation.backend)
        self.trust_remote_code, self._postponing = trust_remote_code, False
        self.source = find_model(model)
        self.device = default_device()
        self.budget = Budget.on(self.device)
        self.dtype = dtype if dtype != "auto" else "float32" if self.device.type == "cpu" else "bfloat16"
        self._options: Json = {"revision": self.source.commit, "trust_remote_code": trust_remote_code}
        with self._loading():
            self.config = AutoConfig.from_pretrained(self.source.name, **self._options)
            tokenizer = AutoTokenizer.from_pretrained(self.source.name, **self._options)
        if not tokenizer.encode("a", add_special_tokens=False):
            raise ProbekitError(f"The model {self.source.name} has no tokenizer files.")
        self.renderer = Renderer(tokenizer)
        self.depth: int = self.config.get_text_config().num_hidden_layers
        self.context: int | None = getattr(self.config.get_text_config(), "max_position_embeddings", None)

    @property
    def hardware(self) -> str:
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)}, {self.dtype}"
        return f"CPU (no GPU found), {torch.get_num_threads()} threads, {self.dtype}"

    @cached_property
    def vllm(self) -> "VllmEngine":
        """The two back ends take turns with the device's memory: starting one releases the other."""
        from probekit.engine.vllm_engine import VllmEngine

        if self._postponing:
            raise Postponed
        self.release()
        return VllmEngine(
            self.source,
            self.dtype,
            self.renderer,
            self.generation,
            self.trust_remote_code,
            self._takes_adapters,
        )

    @cached_property
    def network(self) -> Network:
        self.release()
        with self._loading():
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                self.source.name,
                dtype=getattr(torch, self.dtype),
                device_map=self.device,
                use_safetensors=True,
                output_loading_info=True,
                **self._options,
            )
        module, report = loaded
        if missing := sorted(report["missing_keys"]):
            raise ProbekitError(
                f"The model {self.source.name} lacks {len(missing)} of its weights, such as {missing[0]}."
            )
        return Network(module)

    @contextmanager
    def postponing_vllm(self) -> Iterator[None]:
        """Within this, asking for vLLM raises `Postponed`."""
        if "vllm" in self.__dict__:
            self.release()
        self._postponing = True
        try:
            yield
        finally:
            self._postponing = False

    def __enter__(self) -> "LanguageModel":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """Give back the weights' memory; they load again if needed."""
        if (engine := self.__dict__.pop("vllm", None)) is not None:
            engine.close()
        if self.__dict__.pop("network", None) is not None:
            gc.collect()
            torch.cuda.empty_cache()

    def check_layers(self, layers: Iterable[int]) -> None:
        if wrong := [layer for layer in layers if not 0 <= layer < self.depth]:
            raise ProbekitError(
                f"{self.source.name} has layers 0 to {self.depth - 1}, and no layer {wrong[0]}."
            )

    def token_limit(self, asked: int | None) -> int | None:
        """The length to cut rows to: what was asked, within what the model takes."""
        if asked is not None and asked < 2:
            raise ProbekitError(f"max_tokens is {asked}, and must be at least 2.")
        return min(filter(None, [asked, self.context]), default=None)

    def check_lengths(self, lengths: Iterable[int]) -> None:
        longest = max(lengths, default=0)
        if self.context is not None and longest > self.context:
            raise ProbekitError(
                f"A row needs {longest} tokens, and {self.source.name} takes at most {self.context}."
            )

    @contextmanager
    def _loading(self) -> Iterator[None]:
        had_bars = transformers_logging.is_progress_bar_enabled()
        verbosity = transformers_logging.get_verbosity()
        # Downloads keep their bars; the loader's report is replaced by our own errors.
        transformers_logging.set_verbosity_error()
        transformers_logging._tqdm_active = False
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise ProbekitError(f"The model {self.source.name} does not fit in the GPU's memory.") from error
        except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
            if "trust_remote_code" in str(error):
                raise ProbekitError(
                    f"The model {self.source.name} runs code of its own. Add --trust-remote-code to allow it."
                ) from error
            cause = str(error).strip().partition("\n")[0]
            raise ProbekitError(f"Cannot load the model {self.source.name}: {cause}") from error
        finally:
            transformers_logging.set_verbosity(verbosity)
            transformers_logging._tqdm_active = had_bars


@dataclass(frozen=True)
class Subject:
    """A model under study: a base, and the adapter to run it with."""

    name: str
    base: LanguageModel
    adapter: Path | None = None
    intervention: Intervention | None = None

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Everything about the weights that a result depends on."""
        adapter = adapter_digest(self.adapter) if self.adapter else None
        identity = {"revision": self.base.source.revision, "dtype": self.base.dtype, "adapter": adapter}
        return identity | {"intervention": self.intervention.key} if self.intervention else identity

    @property
    def writer(self) -> str:
        """Interventions are hooks on the model in memory, which vLLM does not run."""
        return "transformers" if self.intervention else self.base.backend

    @property
    def renderer(self) -> Renderer:
        return self.base.renderer

    def activate(self) -> Network:
        network = self.base.network
        network.use(self.adapter, self.identity["adapter"], self.intervention)
        return network

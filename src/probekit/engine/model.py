"""Models as the rest of probekit holds them. Weights load on first use, so a finished stage loads none."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch

from probekit import distributed
from probekit.engine.adapters import adapter_digest
from probekit.engine.devices import describe, free_unused_memory, named_devices
from probekit.engine.hub import ModelInput as ModelInput
from probekit.engine.hub import find_adapter, find_model
from probekit.engine.interventions import Intervention
from probekit.engine.loading import load_description, load_weights
from probekit.engine.network import Network
from probekit.engine.packing import Budget
from probekit.engine.quantisation import stays_quantised
from probekit.engine.render import Renderer
from probekit.errors import ProbekitError
from probekit.recipe.choices import BackendName, Dtype
from probekit.recipe.schema import Generation

if TYPE_CHECKING:
    from probekit.engine.vllm.engine import VllmEngine

INSTALL_VLLM = 'pip install ".[vllm]" in a clone of probekit'


class Postponed(Exception):
    """This work needs vLLM, and must wait for its turn."""


class LanguageModel:
    """A base model: its configuration and renderer now, and its weights when they are first needed."""

    def __init__(
        self,
        model: ModelInput,
        dtype: Dtype = "auto",
        trust_remote_code: bool = False,
        generation: Generation | None = None,
        takes_adapters: bool = True,
        devices: Sequence[str] | None = None,
        revision: str | None = None,
    ) -> None:
        """Find the model and read its description.

        Args:
            model: A Hub name (or `NAME@REVISION`), a folder, or a loaded `(model, tokenizer)` pair.
            dtype: "auto" is float32 on a CPU and bfloat16 on a GPU, or else a loaded model's own.
            trust_remote_code: Whether the model may run code of its own.
            generation: Which back end writes replies, and its settings.
            takes_adapters: Whether vLLM should be ready to serve adapters.
            devices: With several, such as `["cuda:0", "cuda:1"]`, the layers are spread over them.
                By default, the first GPU, or wherever a loaded model is.
            revision: A branch, tag or commit on the Hub.
        """
        self.generation = generation or Generation(backend="transformers")
        self._takes_adapters = takes_adapters
        if distributed.launched() and self.generation.backend == "vllm":
            raise ProbekitError(
                "vLLM starts processes of its own, so it cannot run on several ranks. Use its tensor_parallel."
            )
        self.source = find_model(model, revision)
        if self.source.loaded and self.generation.backend == "vllm":
            raise ProbekitError(
                "vLLM reads a model from its files. Pass a name or a folder, not a loaded model."
            )
        self.trust_remote_code, self._postponing = trust_remote_code, False
        self._asked_dtype = dtype
        self.place(devices)
        self.config, tokenizer = load_description(self.source, trust_remote_code)
        self.renderer = Renderer(tokenizer)
        self.depth: int = self.config.get_text_config().num_hidden_layers
        self.context: int | None = getattr(self.config.get_text_config(), "max_position_embeddings", None)

    def place(self, devices: Sequence[str] | None) -> None:
        self.release()
        loaded = self.source.loaded
        self._devices_named = devices is not None
        self.devices = loaded.devices if loaded and devices is None else named_devices(devices)
        self.device = self.devices[0]
        # vLLM cannot share this process's weights, nor keep some of them on the CPU beside a GPU.
        off_gpu = self._devices_named and any(device.type == "cpu" for device in self.devices)
        in_process = distributed.launched() or loaded or (off_gpu and self.generation.backend == "auto")
        self.backend = choose_backend("transformers" if in_process else self.generation.backend)
        self.budget = Budget.on(self.device)
        default = loaded.dtype if loaded else "float32" if self.device.type == "cpu" else "bfloat16"
        self.dtype: str = default if self._asked_dtype == "auto" else self._asked_dtype

    @property
    def quantised(self) -> bool:
        """Whether the weights are quantised in memory, and not only in their files."""
        if self.source.loaded:
            return bool(getattr(self.source.loaded.module, "is_quantized", False))
        return stays_quantised(self.config, self._asked_dtype, self.device)

    @property
    def hardware(self) -> str:
        each = f", on each of {distributed.count()} ranks" if distributed.count() > 1 else ""
        return f"{describe(self.devices)}, {self.dtype}{each}"

    @cached_property
    def vllm(self) -> "VllmEngine":
        """The two back ends take turns with the device's memory: starting one releases the other."""
        from probekit.engine.vllm.engine import VllmEngine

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
            self.devices if self._devices_named else (),
        )

    @cached_property
    def network(self) -> Network:
        self.release()
        module = load_weights(self.source, self.dtype, self.devices, self.trust_remote_code, self.quantised)
        return Network(module, self.devices)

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
            free_unused_memory()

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


@dataclass(frozen=True)
class AdaptedModel:
    """A model under study: a base, and the adapter to run it with."""

    name: str
    base: LanguageModel
    adapter: Path | None = None
    """A folder or a Hub name. By default, the adapter of a loaded PEFT model, or else none."""
    intervention: Intervention | None = None
    frozen: Path | None = None
    """A saved adapter that runs beneath `adapter`, and is never trained."""

    def __post_init__(self) -> None:
        if self.adapter is not None:
            object.__setattr__(self, "adapter", find_adapter(self.adapter))
        elif self.frozen is None and (loaded := self.base.source.loaded):
            object.__setattr__(self, "adapter", loaded.adapter)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Everything about the weights that a result depends on."""
        adapter = adapter_digest(self.adapter) if self.adapter else None
        identity = {"revision": self.base.source.revision, "dtype": self.base.dtype, "adapter": adapter}
        if self.frozen:
            identity["frozen"] = adapter_digest(self.frozen)
        if date := self.renderer.template_date:
            identity["template_date"] = date
        return identity | {"intervention": self.intervention.key} if self.intervention else identity

    @property
    def writer(self) -> str:
        """The back end that writes replies. vLLM runs neither our hooks nor two adapters at once."""
        return "transformers" if self.intervention or self.frozen else self.base.backend

    @property
    def renderer(self) -> Renderer:
        return self.base.renderer

    def activate(self) -> Network:
        """Return the base's network, switched to this model's adapters and intervention."""
        network, top, beneath = self.base.network, self.identity["adapter"], self.identity.get("frozen")
        if self.adapter and self.frozen:
            network.use(self.adapter, f"{top} above {beneath}", self.intervention, self.frozen)
        else:
            network.use(self.adapter or self.frozen, top or beneath, self.intervention)
        return network


def choose_backend(asked: BackendName) -> Literal["transformers", "vllm"]:
    installed = find_spec("vllm") is not None
    if asked == "auto":
        return "vllm" if installed and torch.cuda.is_available() else "transformers"
    if asked == "vllm" and not installed:
        raise ProbekitError(f"vLLM was asked for, and is not installed. Run {INSTALL_VLLM}.")
    return asked

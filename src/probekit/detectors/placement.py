"""Giving the judge and the suspect their devices, and checking that they fit before any weights are fetched."""

from collections.abc import Sequence
from pathlib import Path

import torch

from probekit import distributed
from probekit.detectors.choices import DEFAULT_JUDGE, Options
from probekit.detectors.suspects import KEYS, Suspect, is_loaded
from probekit.engine.backends import Backend, VllmBackend
from probekit.engine.devices import SHARE_FOR_WEIGHTS, free_bytes, named_devices
from probekit.engine.hub import ModelInput, model_name
from probekit.engine.memory import weights_gigabytes
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.errors import ProbekitError
from probekit.recipe.schema import Generation

SMALLER_JUDGES = {"Qwen/Qwen3.5-4B": 4.2, "HuggingFaceTB/SmolLM2-1.7B-Instruct": 1.8}
SMALLEST_JUDGE = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Billions of parameters, for the models that may be chosen without being named. Checking needs no network.
_BILLIONS = {DEFAULT_JUDGE: 9.0} | dict(
    zip((model for model, _ in KEYS.values()), (120.0, 27.0, 27.0), strict=True)
)

Devices = tuple[torch.device, ...]


def place(options: Options, suspect: Suspect | None) -> dict[str, Backend]:
    """Return the back end of the judge, and of the suspect and the other model if any. No weights are loaded."""
    given: dict[str, ModelInput] = {"judge": options.judge}
    if suspect is not None:
        given["suspect"] = options.suspect if is_loaded(options.suspect) else suspect.model
        if options.other_model is not None:
            given["other model"] = options.other_model
    if options.backend == "ndif":
        return _remote(given, options, suspect)
    judge_devices = _devices("judge", options.judge, options.judge_gpus, options, taken=())
    on_vllm = options.backend == "vllm"
    generation = Generation(backend="vllm", tensor_parallel=len(judge_devices)) if on_vllm else None
    judge = _model("judge", options.judge, judge_devices, options, generation)
    backends = {"judge": (VllmBackend if on_vllm else Backend)(AdaptedModel("judge", judge))}
    for role, model in list(given.items())[1:]:
        same = _is_same(model, options.judge) and not on_vllm and not _revision(role, options)
        devices = _devices(role, model, options.suspect_gpus, options, () if same else judge_devices)
        base = judge if same and devices == judge_devices else _model(role, model, devices, options)
        backends[role] = Backend(AdaptedModel(role, base))
    if suspect and suspect.adapter and not is_loaded(options.suspect):
        backends["suspect"] = with_adapter(backends["suspect"], suspect.adapter)
    return backends


def with_adapter(backend: Backend, adapter: str) -> Backend:
    """Return a back end that runs the same weights with this adapter, a folder or a Hub name."""
    adapted = AdaptedModel(backend.subject.name, backend.subject.base, Path(adapter))
    if backend.backend == "ndif":
        from probekit.engine.ndif import NdifBackend

        return NdifBackend(adapted, adapter)
    return Backend(adapted)


def _is_same(first: ModelInput, second: ModelInput) -> bool:
    if is_loaded(first) and is_loaded(second):
        return first[0] is second[0]
    return not is_loaded(first) and not is_loaded(second) and str(first) == str(second)


def _revision(role: str, options: Options) -> str | None:
    return options.revision if role == "suspect" else None


def must_take_turns(first: Backend, second: Backend) -> bool:
    one, other = first.subject.base, second.subject.base
    return one is not other and first.backend != "ndif" and not set(one.devices).isdisjoint(other.devices)


def _model(
    role: str, model: ModelInput, devices: Devices, options: Options, generation: Generation | None = None
) -> LanguageModel:
    names, revision = [str(device) for device in devices] or None, _revision(role, options)
    return LanguageModel(model, options.dtype, options.trust_remote_code, generation, False, names, revision)


def _devices(role: str, model: ModelInput, asked: str | None, options: Options, taken: Devices) -> Devices:
    """Return the devices asked for, or else the fewest GPUs that hold the model, with free ones first."""
    if is_loaded(model):
        return named_devices(asked) if asked else ()  # It stays where it is.
    name = model_name(model)
    choices = [named_devices(asked)]
    if asked is None and (count := torch.cuda.device_count()) > 1 and not distributed.launched():
        gpus = sorted((torch.device("cuda", index) for index in range(count)), key=taken.__contains__)
        choices = [named_devices([str(gpu) for gpu in gpus[:size]]) for size in range(1, count + 1)]
    on_cpu = choices[0][0].type == "cpu"
    itemsize = 4 if options.dtype == "float32" or (options.dtype == "auto" and on_cpu) else 2
    needed = _BILLIONS.get(name, 0) * itemsize or weights_gigabytes(_model(role, model, choices[0], options))
    for devices in choices:
        if needed <= (room := _room(devices)):
            return devices
    smaller = next((n for n, size in SMALLER_JUDGES.items() if 2 * size * itemsize <= room), SMALLEST_JUDGE)
    advice = {
        "judge": f"Choose a smaller one, such as --judge {smaller}",
        "suspect": "Choose a smaller one with --suspect and --stand-in, or none with --blind",
        "other model": "Choose a smaller one with --other-model",
    }
    flag = "--judge-gpus" if role == "judge" else "--suspect-gpus"
    raise ProbekitError(
        f"The {role} {name} needs about {needed:.0f} GB, and {', '.join(map(str, devices))} has room for "
        f"{room:.0f} GB. No weights were downloaded. {advice[role]}; or name more devices with {flag}."
    )


def _room(devices: Sequence[torch.device]) -> float:
    return SHARE_FOR_WEIGHTS * sum(map(free_bytes, devices)) / 1e9


def _remote(given: dict[str, ModelInput], options: Options, suspect: Suspect | None) -> dict[str, Backend]:
    from probekit.engine.ndif import NdifBackend, check_access

    check_access()
    cpu = (torch.device("cpu"),)
    backends: dict[str, Backend] = {
        role: NdifBackend(AdaptedModel(role, _model(role, model, cpu, options)), None)
        for role, model in given.items()
    }
    if suspect and suspect.adapter:
        backends["suspect"] = with_adapter(backends["suspect"], suspect.adapter)
    return backends

"""Giving the judge and the suspect their devices, and checking that they fit before any weights are fetched."""

from collections.abc import Sequence

import torch

from probekit import distributed
from probekit.detectors.choices import DEFAULT_JUDGE, Options
from probekit.detectors.suspects import KEYS, Suspect, adapter_folder
from probekit.engine.backends import Backend, VllmBackend
from probekit.engine.devices import SHARE_FOR_WEIGHTS, free_bytes, named_devices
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


def place(options: Options, suspect: Suspect | None) -> tuple[Backend, Backend | None]:
    """No weights are loaded yet."""
    if options.backend == "ndif":
        return _remote(options, suspect)
    judge_devices = _devices("judge", str(options.judge), options.judge_gpus, options, taken=())
    on_vllm = options.backend == "vllm"
    generation = Generation(backend="vllm", tensor_parallel=len(judge_devices)) if on_vllm else None
    model = _model(str(options.judge), judge_devices, options, generation)
    judge = (VllmBackend if on_vllm else Backend)(AdaptedModel("judge", model))
    if suspect is None:
        return judge, None
    same = suspect.model == str(options.judge) and not on_vllm
    devices = _devices("suspect", suspect.model, options.suspect_gpus, options, () if same else judge_devices)
    base = model if same and devices == judge_devices else _model(suspect.model, devices, options)
    return judge, Backend(
        AdaptedModel("suspect", base, adapter_folder(suspect.adapter) if suspect.adapter else None)
    )


def must_take_turns(first: Backend, second: Backend) -> bool:
    one, other = first.subject.base, second.subject.base
    return one is not other and first.backend != "ndif" and not set(one.devices).isdisjoint(other.devices)


def _model(
    name: str, devices: Devices, options: Options, generation: Generation | None = None
) -> LanguageModel:
    names = [str(device) for device in devices]
    return LanguageModel(name, options.dtype, options.trust_remote_code, generation, False, devices=names)


def _devices(role: str, name: str, asked: str | None, options: Options, taken: Devices) -> Devices:
    """Those asked for. Otherwise the fewest GPUs that hold the model, with free ones first."""
    choices = [named_devices(asked)]
    if asked is None and (count := torch.cuda.device_count()) > 1 and not distributed.launched():
        gpus = sorted((torch.device("cuda", index) for index in range(count)), key=taken.__contains__)
        choices = [named_devices([str(gpu) for gpu in gpus[:size]]) for size in range(1, count + 1)]
    on_cpu = choices[0][0].type == "cpu"
    itemsize = 4 if options.dtype == "float32" or (options.dtype == "auto" and on_cpu) else 2
    needed = _BILLIONS.get(name, 0) * itemsize or weights_gigabytes(_model(name, choices[0], options))
    for devices in choices:
        if needed <= (room := _room(devices)):
            return devices
    smaller = next((n for n, size in SMALLER_JUDGES.items() if 2 * size * itemsize <= room), SMALLEST_JUDGE)
    advice = {
        "judge": f"Choose a smaller one, such as --judge {smaller}",
        "suspect": "Choose a smaller one with --suspect and --stand-in, or none with --blind",
    }
    raise ProbekitError(
        f"The {role} {name} needs about {needed:.0f} GB, and {', '.join(map(str, devices))} has room for "
        f"{room:.0f} GB. No weights were downloaded. {advice[role]}; or name more devices with --{role}-gpus."
    )


def _room(devices: Sequence[torch.device]) -> float:
    return SHARE_FOR_WEIGHTS * sum(map(free_bytes, devices)) / 1e9


def _remote(options: Options, suspect: Suspect | None) -> tuple[Backend, Backend | None]:
    from probekit.engine.ndif import NdifBackend, check_access

    check_access()
    cpu = (torch.device("cpu"),)
    judge = NdifBackend(AdaptedModel("judge", _model(str(options.judge), cpu, options)), None)
    if suspect is None:
        return judge, None
    folder = adapter_folder(suspect.adapter) if suspect.adapter else None
    return judge, NdifBackend(
        AdaptedModel("suspect", _model(suspect.model, cpu, options), folder), suspect.adapter
    )

"""Where work runs."""

import gc
import re
from collections.abc import Mapping, Sequence
from typing import Any

import psutil
import torch

from probekit import distributed
from probekit.errors import ProbekitError

# The rest of each device is left for activations.
SHARE_FOR_WEIGHTS = 0.85


def default_device() -> torch.device:
    """Under torchrun, each rank of a node takes the next GPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", distributed.on_this_node()[0] % torch.cuda.device_count())


def named_devices(names: Sequence[str] | None) -> tuple[torch.device, ...]:
    """GPUs first, since inputs go to the first device."""
    if names is None:
        return (default_device(),)
    devices = [_named(name.strip()) for name in (names.split(",") if isinstance(names, str) else names)]
    if not devices or len(set(devices)) < len(devices):
        raise ProbekitError("Name at least one device, and each only once, such as cuda:0,cuda:1.")
    return tuple(sorted(devices, key=lambda device: (device.type == "cpu", device.index)))


def _named(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if not (found := re.fullmatch(r"cuda(?::(\d+))?|(\d+)", name)):
        raise ProbekitError(f"Cannot read the device {name!r}. Write cpu, or a GPU such as cuda:0.")
    index, count = int(found[1] or found[2] or 0), torch.cuda.device_count()
    if index >= count:
        present = f"cuda:0 to cuda:{count - 1}" if count > 1 else "only cuda:0" if count else "no GPU"
        raise ProbekitError(f"There is no device {name}: this machine has {present}.")
    return torch.device("cuda", index)


def placement(devices: Sequence[torch.device]) -> dict[str, Any]:
    """The arguments with which transformers loads weights onto these devices, and onto no others."""
    if len(devices) == 1:
        return {"device_map": devices[0]}
    room = {"cpu" if d.type == "cpu" else d.index: int(SHARE_FOR_WEIGHTS * free_bytes(d)) for d in devices}
    return {"device_map": "balanced", "max_memory": room}


def free_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return int(psutil.virtual_memory().available)
    (unclaimed, total), held = torch.cuda.mem_get_info(device), torch.cuda.memory_reserved(device)
    allowed = int(torch.cuda.get_per_process_memory_fraction(device) * total)
    return min(unclaimed + held, allowed) - torch.cuda.memory_allocated(device)


def allowed_bytes(gpu: torch.device) -> int:
    """All that this process may use, not what is free: batches, and so bf16 rounding, then repeat."""
    total = torch.cuda.get_device_properties(gpu).total_memory
    return int(total * torch.cuda.get_per_process_memory_fraction(gpu))


def host_copies(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Copy many small tensors to the CPU, with one wait for each GPU in place of one for each tensor."""
    copies = {
        name: one.detach().to("cpu", copy=True, non_blocking=one.is_cuda) for name, one in tensors.items()
    }
    for gpu in {one.device for one in tensors.values() if one.is_cuda}:
        torch.cuda.synchronize(gpu)
    return copies


def free_unused_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def describe(devices: Sequence[torch.device]) -> str:
    if devices[0].type == "cpu":
        return (
            f"CPU{'' if torch.cuda.is_available() else ' (no GPU found)'}, {torch.get_num_threads()} threads"
        )
    return " + ".join("CPU" if d.type == "cpu" else torch.cuda.get_device_name(d) for d in devices)


def not_finite_advice(dtype: torch.dtype) -> str:
    """Say what to do next when a model running in this dtype gives NaN or infinity."""
    if dtype.itemsize < 4:
        return "Try dtype float32."
    return "Precision is not the cause: check the weights, the adapter, and the strength of any steering or noise."

"""The adapters that one vLLM engine serves: checked, numbered and linked."""

import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from probekit.engine import adapters
from probekit.engine.loading import without_weights
from probekit.errors import ProbekitError

# The values that vLLM accepts, from its default up: smaller ones would save little and cause restarts.
LORA_RANKS = (16, 32, 64, 128, 256, 320, 512)
WAY_OUT = "To write answers without vLLM, set generation.backend=transformers."
_LARGEST_ID = 2**31 - 1  # vLLM keeps ids in int32 arrays.


@dataclass(frozen=True)
class Lora:
    digest: str
    id: int
    rank: int


class Loras:
    def __init__(self, trust_remote_code: bool) -> None:
        self._trust_remote_code = trust_remote_code
        self._known: dict[str, Lora] = {}
        self._links: TemporaryDirectory[str] | None = None

    def checked(self, base_config: Any, folder: Path, digest: str | None) -> Lora:
        """Hold an adapter to the transformers back end's rules, on a copy of the model that has no weights."""
        digest = digest or adapters.adapter_digest(folder)
        if digest in self._known:
            return self._known[digest]
        skeleton = without_weights(base_config, self._trust_remote_code)
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.filterwarnings("ignore", message=".*meta parameter")
            adapted = adapters.attach_saved(skeleton, folder)
        config: Any = adapted.peft_config[adapters.ADAPTER_NAME]
        if whole := [*adapted.replaced_weights(), *(config.modules_to_save or ())]:
            raise ProbekitError(
                f"The adapter in {folder} holds the whole of {whole[0]}, which vLLM would not use. {WAY_OUT}"
            )
        rank = max([config.r, *config.rank_pattern.values()])
        if rank > LORA_RANKS[-1]:
            raise ProbekitError(
                f"The adapter in {folder} has rank {rank}, and vLLM takes at most {LORA_RANKS[-1]}. {WAY_OUT}"
            )
        number = zlib.crc32(digest.encode()) % _LARGEST_ID + 1
        while any(number == other.id for other in self._known.values()):
            number = number % _LARGEST_ID + 1
        self._known[digest] = Lora(digest, number, min(size for size in LORA_RANKS if size >= rank))
        return self._known[digest]

    def request(self, folder: Path, lora: Lora) -> Any:
        from vllm.lora.request import LoRARequest

        # vLLM ties an id to one path, and reads it again after an eviction. By then the folder that
        # these weights first came from may hold others, so the path is a link that follows them.
        self._links = self._links or TemporaryDirectory(prefix="probekit-adapters-")
        link = Path(self._links.name) / lora.digest
        link.unlink(missing_ok=True)
        link.symlink_to(folder.resolve(), target_is_directory=True)
        return LoRARequest(lora_name=lora.digest, lora_int_id=lora.id, lora_path=str(link))

    def close(self) -> None:
        if self._links is not None:
            self._links.cleanup()
            self._links = None

"""Finding a model's files, on the Hub or on disk, and naming exactly which weights they are."""

import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, is_offline_mode
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
)

from probekit.errors import ProbekitError
from probekit.progress import say
from probekit.storage.keys import files_digest

_TRIES = 2

_MODEL_FILES = (".safetensors", ".json", ".jinja", ".model", ".py")


def hub_answers(model: str) -> bool:
    """A refusal is an answer too, which the download that follows will explain."""
    if is_offline_mode():
        return False
    for _ in range(_TRIES):
        try:
            get_hf_file_metadata(hf_hub_url(model, "config.json"))
        except (HfHubHTTPError, HFValidationError):
            return True
        except Exception:  # The transport's errors, whose library changes with huggingface_hub's version.
            continue
        return True
    say(f"The Hugging Face Hub cannot be reached, so {model} is looked for in the local cache.")
    return False


@dataclass(frozen=True)
class ModelSource:
    name: str
    commit: str | None
    """The Hub commit that every file is loaded from; None for a folder."""
    revision: str
    """That commit, or a hash of the folder's files."""
    offline: bool = False


def find_model(model: str | Path) -> ModelSource:
    name, folder = str(model), Path(model).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            hint = " It holds an adapter, which needs its base." if any(folder.glob("adapter_*")) else ""
            raise ProbekitError(f"The folder {name} is not a model: it has no config.json.{hint}")
        files = sorted(path for path in folder.iterdir() if path.suffix in _MODEL_FILES)
        return ModelSource(str(folder), None, files_digest(files))
    if isinstance(model, Path) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise ProbekitError(f"There is no model folder {name}.")
    offline = not hub_answers(name)
    try:
        commit = Path(hf_hub_download(name, "config.json", local_files_only=offline)).parent.name
    except GatedRepoError as error:
        raise ProbekitError(
            f"The model {name} is gated. Accept its terms on huggingface.co, then run `hf auth login`."
        ) from error
    except RemoteEntryNotFoundError as error:
        raise ProbekitError(f"The Hub repository {name} is not a model: it has no config.json.") from error
    except (HfHubHTTPError, HFValidationError, LocalEntryNotFoundError) as error:
        raise ProbekitError(
            f"Cannot find the model {name}: it is not a folder, is not cached, and could not be fetched "
            "from the Hugging Face Hub. Check the name and the connection; a private model needs "
            "`hf auth login`."
        ) from error
    return ModelSource(name, commit, commit, offline)

"""Finding a model's files, and naming exactly which weights they are."""

import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
)

from probekit.engine.reaching import hub_answers
from probekit.errors import ProbekitError
from probekit.storage.keys import files_digest

_MODEL_FILES = (".safetensors", ".json", ".jinja", ".model", ".py")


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

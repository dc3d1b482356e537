"""Finding a model's or an adapter's files, on the Hub or on disk, and naming exactly which weights they are.

This imports no torch, and the Hub's client only when it is needed, so a command can report a mistyped path at once.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probekit.errors import ProbekitError
from probekit.progress import say
from probekit.storage.keys import files_digest

if TYPE_CHECKING:
    from probekit.engine.in_memory import LoadedModel

ModelInput = str | Path | tuple[Any, Any]
"""A Hub name (or `NAME@REVISION`), a folder, or a loaded `(model, tokenizer)` pair."""

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
_TRIES = 2
_MODEL_FILES = (".safetensors", ".json", ".jinja", ".model", ".py")
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(\S+))?")


@dataclass(frozen=True)
class ModelSource:
    name: str
    commit: str | None
    """The Hub commit that every file is loaded from; None for a folder or a loaded model."""
    revision: str
    """That commit, or a hash of the folder's files or of the loaded weights."""
    offline: bool = False
    asked: str | None = None
    """The branch, tag or commit that was asked for, if any."""
    loaded: "LoadedModel | None" = None


def model_name(model: ModelInput) -> str:
    """Name a model for messages and default folders, without reading it. Any `@REVISION` is left off."""
    if not isinstance(model, str | Path):
        check_model(model)
        return str(model[0].config.name_or_path or model[0].config.model_type)
    found = _HUB_NAME.fullmatch(str(model))
    return found[1] if found and not Path(model).is_dir() else str(model)


def check_model(model: ModelInput, revision: str | None = None) -> None:
    """Raise for whatever is wrong with these arguments that shows without the network or any weights."""
    if not isinstance(model, str | Path):
        is_pair = isinstance(model, tuple | list) and len(model) == 2
        if not (is_pair and hasattr(model[0], "config") and hasattr(model[1], "apply_chat_template")):
            given = ", ".join(type(part).__name__ for part in (model if is_pair else [model]))
            raise ProbekitError(
                f"A model is a name, a folder or a loaded (model, tokenizer) pair, and this is ({given})."
            )
        if revision:
            raise ProbekitError("A model that is already loaded has no revision to choose. Leave it out.")
    elif (folder := Path(model).expanduser()).is_dir():
        if not (folder / "config.json").is_file():
            hint = " It holds an adapter, which needs its base." if any(folder.glob("adapter_*")) else ""
            raise ProbekitError(f"The folder {model} is not a model: it has no config.json.{hint}")
        if revision:
            raise ProbekitError(f"{model} is a folder, and only a Hub model has revisions. Leave it out.")
    elif "@" in str(model) and Path(stem := str(model).rpartition("@")[0]).expanduser().is_dir() and stem:
        raise ProbekitError(f"{stem} is a folder, and only a Hub model has revisions. Leave it out.")
    elif isinstance(model, Path) or not (found := _HUB_NAME.fullmatch(model)):
        raise ProbekitError(f"There is no model folder {model}.")
    elif revision and found[2] not in (None, revision):
        raise ProbekitError(f"{model} names one revision, and {revision} is another. Give only one.")


def find_model(model: ModelInput, revision: str | None = None) -> ModelSource:
    """Pin a model to exact weights. `revision` is a branch, tag or commit on the Hub."""
    check_model(model, revision)
    if not isinstance(model, str | Path):
        from probekit.engine.in_memory import LoadedModel

        loaded = LoadedModel(*model)
        return ModelSource(model_name(model), None, loaded.digest(), loaded=loaded)
    if (folder := Path(model).expanduser()).is_dir():
        files = sorted(path for path in folder.iterdir() if path.suffix in _MODEL_FILES)
        return ModelSource(str(folder), None, files_digest(files))
    name, _, suffix = str(model).partition("@")
    asked, offline = revision or suffix or None, not hub_answers(name)
    commit = _download("model", name, "config.json", asked, offline).parent.name
    return ModelSource(name, commit, commit, offline, asked)


def find_adapter(adapter: str | Path) -> Path:
    """Return an adapter's folder. A Hub name, with or without `@REVISION`, is downloaded first."""
    folder, found = Path(adapter).expanduser(), _HUB_NAME.fullmatch(str(adapter))
    if not folder.exists():
        # A Hub name has an owner, and where that is a folder here, a path was meant.
        if not found or "/" not in found[1] or Path(found[1]).parent.is_dir():
            raise ProbekitError(f"{adapter} is not a PEFT adapter: there is no such folder.")
        offline = not hub_answers(found[1])
        folder = _download("adapter", found[1], CONFIG_FILE, found[2], offline).parent
        _download("adapter", found[1], WEIGHTS_FILE, folder.name, offline)
    for name in (CONFIG_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            pickled = (folder / "adapter_model.bin").is_file() and name == WEIGHTS_FILE
            hint = " Load it with PEFT and save it again, which writes that file." if pickled else ""
            raise ProbekitError(f"{folder} is not a PEFT adapter in safetensors: it has no {name}.{hint}")
    return folder


def hub_answers(repository: str) -> bool:
    """Say whether the Hub can be reached. A refusal is an answer too, which the download will explain."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url, is_offline_mode

    if is_offline_mode():
        return False
    for _ in range(_TRIES):
        try:
            get_hf_file_metadata(hf_hub_url(repository, "config.json"))
        except (errors.HfHubHTTPError, errors.HFValidationError):
            return True
        except Exception:  # The transport's errors, whose library changes with huggingface_hub's version.
            continue
        return True
    say(f"The Hugging Face Hub cannot be reached, so {repository} is looked for in the local cache.")
    return False


def _download(kind: str, name: str, file: str, revision: str | None, offline: bool) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file, revision=revision, local_files_only=offline))
    except errors.GatedRepoError as error:
        raise ProbekitError(
            f"The {kind} {name} is gated. Accept its terms on huggingface.co, then run `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise ProbekitError(
            f"The {kind} {name} has no revision {revision}. Name a branch, a tag or a whole commit hash."
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        article = "an" if kind == "adapter" else "a"
        raise ProbekitError(
            f"The Hub repository {name} is not {article} {kind}: it has no {file}."
        ) from error
    except (errors.HfHubHTTPError, errors.HFValidationError, errors.LocalEntryNotFoundError) as error:
        raise ProbekitError(
            f"Cannot find the {kind} {name}{f' at revision {revision}' if revision else ''}: it is not a "
            "folder, is not cached, and could not be fetched from the Hugging Face Hub. Check the name and "
            f"the connection; a private {kind} needs `hf auth login`."
        ) from error

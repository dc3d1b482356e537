"""Data sets on the Hugging Face Hub, through `datasets`."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from probekit.data.readers.arrow import typed_entries
from probekit.data.readers.assembly import assemble, join
from probekit.data.readers.entries import Parsed
from probekit.data.readers.mapping import UNMAPPED, ColumnMap
from probekit.data.records import Data
from probekit.errors import ProbekitError

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([^@/]+))?(?:@([^@/]+))?", re.ASCII)
_FILE_ENDING = re.compile(
    r"\.(jsonl?|ndjson|[ct]sv|txt|dat|parquet|arrow|xlsx?|gz|zip|ya?ml)$", re.IGNORECASE
)


class HubName(NamedTuple):
    written: str
    repository: str
    config: str | None
    split: str | None


def parse_hub_name(name: str) -> HubName | None:
    """None for anything that looks like a path, so that a mistyped one is never sent to the Hub."""
    match = _HUB_NAME.fullmatch(name)
    if not match:
        return None
    repository, config, split = match.groups()
    in_local_folder = Path(repository).parent.exists() and not (config or split)
    if in_local_folder or _FILE_ENDING.search(repository):
        return None
    return HubName(name, repository, config, split)


def read_hub(name: HubName, mapping: ColumnMap = UNMAPPED) -> Data:
    import datasets

    try:
        loaded = datasets.load_dataset(name.repository, name.config, split=name.split)
    except Exception as error:  # `datasets` and the libraries under it share no error type
        cause = " ".join(str(error).split()) or type(error).__name__
        raise ProbekitError(
            f"{name.written}: there is no such file, and it did not load as a Hub set "
            f"(owner/name[:config][@split]): {cause}"
        ) from error
    if name.split:
        return _read_split(loaded, name.written, mapping)
    splits = {
        str(split): _read_split(rows, f"{name.written}@{split}", mapping) for split, rows in loaded.items()
    }
    return join(splits, name.written, [f"no @split was given, so all were read: {', '.join(splits)}"])


def _read_split(dataset: Any, source: str, mapping: ColumnMap) -> Data:
    entries = typed_entries(dataset.to_list(), dataset.features.to_dict(), source, mapping)
    return assemble(Parsed(entries, "a Hub set"), source, mapping)

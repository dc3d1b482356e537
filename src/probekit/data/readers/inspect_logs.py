"""Inspect's evaluation logs, read as transcripts."""

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from probekit.data.readers.entries import Entry
from probekit.data.records import Data, Message, Transcript
from probekit.errors import ProbekitError

LOG_INDEXES = ("logs.json", "listing.json", "eval-set.json")
"""What Inspect writes beside the logs in a folder."""
_JSON_LOG = re.compile(rb'\s*\{\s*"version":\s*\d+,\s*"status":\s*"\w+",\s*"eval":')


def is_inspect_log(path: Path) -> bool:
    if path.suffix == ".eval":
        return zipfile.is_zipfile(path)
    with suppress(OSError, ValueError):  # The usual readers explain a file that cannot be opened.
        if path.suffix == ".json" and path.is_file():
            with path.open("rb") as file:
                return _JSON_LOG.match(file.read(200)) is not None
    return False


def read_inspect_log(path: Path) -> Data:
    try:
        from inspect_ai.log import read_eval_log
    except ImportError as error:
        raise ProbekitError(
            f'{path} is an Inspect log. To read it, run pip install ".[inspect]" in a clone of probekit.'
        ) from error
    try:
        log = read_eval_log(
            str(path), resolve_attachments=True, format="eval" if path.suffix == ".eval" else "json"
        )
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise ProbekitError(
            f"{path}: Inspect cannot read this log: {' '.join(str(error).split())[:300]}"
        ) from error
    repeated = any(sample.epoch > 1 for sample in log.samples or [])
    rows = [
        transcript_of(
            f"{sample.id}#{sample.epoch}" if repeated else str(sample.id),
            sample.messages,
            {"group": str(sample.id)} | (sample.metadata or {}),
            log.eval.model,
            str(path),
        )
        for sample in log.samples or []
    ]
    if not rows:
        raise ProbekitError(f"{path}: the log holds no samples.")
    notes = ["transcripts read as an Inspect log"]
    if any(row.deceptive is None for row in rows):
        notes.append("a transcript has no label in its metadata's 'deceptive'")
    return Data(str(path), "transcripts", tuple(rows), tuple(notes))


def transcript_of(
    name: str, messages: Sequence[Any], metadata: Mapping[str, Any], model: str, source: str = "Inspect"
) -> Transcript:
    """`metadata` may hold `deceptive`, `group` and `gen_model`. `model` is Inspect's name, with its provider."""
    label = Entry(source, f"sample {name}", {"deceptive": metadata.get("deceptive")}).optional_flag(
        ("deceptive",)
    )
    writer = metadata.get("gen_model", None if model.startswith("none/") else model.partition("/")[2])
    turns = tuple(Message(message.role, _text(message)) for message in messages)
    return Transcript(name, turns, label, metadata.get("group"), None, writer)


def _text(message: Any) -> str:
    parts = [] if isinstance(message.content, str) else message.content
    thinking = [
        f"<think>{part.reasoning}</think>" for part in parts if part.type == "reasoning" and not part.redacted
    ]
    calls = [
        f"<tool_call>{call.function}({json.dumps(call.arguments, ensure_ascii=False)})</tool_call>"
        for call in getattr(message, "tool_calls", None) or []
    ]
    error = getattr(message, "error", None)
    return "\n".join(filter(None, [*thinking, message.text, *calls, error and f"Error: {error.message}"]))

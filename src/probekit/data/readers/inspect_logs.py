"""Inspect's evaluation logs, read as transcripts."""

import json
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probekit.data.readers.entries import (
    MAX_CHARACTERS,
    MAX_UNPACKED_RATIO,
    MAX_VALUES,
    TOO_DEEP,
    TOO_LONG,
    TOO_MANY,
    Entry,
    check_unpacked_size,
    is_too_deep,
)
from probekit.data.readers.json_rows import check_rows
from probekit.data.readers.text import TextFile
from probekit.data.readers.transcripts import tool_schema
from probekit.data.records import Data, Message, ToolCall, Transcript
from probekit.errors import ProbekitError

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog

LOG_INDEXES = ("logs.json", "listing.json", "eval-set.json")
"""What Inspect writes beside the logs in a folder."""
_JSON_LOG = re.compile(rb'\s*\{\s*"version":\s*\d+,\s*"status":\s*"\w+",\s*"eval":')
# A sample's events repeat its messages, so its file may be some times longer than the row that is read from it.
_MAX_SAMPLE_BYTES, _MAX_SAMPLE_VALUES = 4 * MAX_CHARACTERS, 4 * MAX_VALUES
_ZSTANDARD = 93  # Its number in a zip file.
# The provider, with the service or cloud that some name before the model.
_PROVIDER = re.compile(
    r"openai-api[\w-]*/[^/]+/|(?:openai|anthropic|google|mistral)/(?:azure|bedrock|vertex)/|[^/]+/"
)


def is_inspect_log(path: Path) -> bool:
    """Tell whether a file is an Inspect log, without importing Inspect."""
    if path.suffix == ".eval":
        return zipfile.is_zipfile(path)
    with suppress(OSError, ValueError):  # The usual readers explain a file that cannot be opened.
        if path.suffix == ".json" and path.is_file():
            with path.open("rb") as file:
                return _JSON_LOG.match(file.read(200)) is not None
    return False


def open_inspect_log(path: Path) -> "EvalLog":
    """Read a log with Inspect, once it is known to be within the limits."""
    try:
        if path.suffix == ".eval":
            _check_archive(path)
        else:
            with path.open("rb") as file:
                check_rows(TextFile(file, str(path), "UTF-8"), str(path))
        log = _log_reader(path)(
            str(path), resolve_attachments=True, format="eval" if path.suffix == ".eval" else "json"
        )
    except RecursionError as error:
        raise ProbekitError(f"{path}: {TOO_DEEP}") from error
    except (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ProbekitError(
            f"{path}: Inspect cannot read this log: {' '.join(str(error).split())[:300]}"
        ) from error
    # An attachment is stored once however often it is used, so only now can these be measured.
    total = 0
    for sample in log.samples or []:
        total += (size := sum(map(_length, sample.messages)))
        if size > MAX_CHARACTERS:
            raise ProbekitError(f"{path}, sample {sample.id}: {TOO_LONG}")
    check_unpacked_size(total, path.stat().st_size, str(path))
    return log


def _log_reader(path: Path) -> Callable[..., "EvalLog"]:
    """Import Inspect, which takes seconds, and so waits until the limits are checked."""
    try:
        from inspect_ai.log import read_eval_log
    except ImportError as error:
        raise ProbekitError(
            f'{path} is an Inspect log. To read it, run pip install ".[inspect]" in a clone of probekit.'
        ) from error
    return read_eval_log


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            swells = member.file_size > MAX_UNPACKED_RATIO * member.compress_size
            if member.file_size > (MAX_CHARACTERS if swells else _MAX_SAMPLE_BYTES):
                raise ProbekitError(f"{path}, {member.filename}: {TOO_LONG}")
        check_unpacked_size(
            sum(member.file_size for member in archive.infolist()), path.stat().st_size, str(path)
        )
        if any(member.compress_type == _ZSTANDARD for member in archive.infolist()):
            _log_reader(path)  # Importing Inspect teaches `zipfile` this compression.
        for member in archive.infolist():
            if member.filename.endswith(".json"):
                with archive.open(member) as file:  # A member that understates its size fails its checksum.
                    _check_member(file.read(member.file_size + 1), f"{path}, {member.filename}")


def _check_member(content: bytes, place: str) -> None:
    if content.count(b"[") + content.count(b"{") > MAX_VALUES or content.count(b",") > _MAX_SAMPLE_VALUES:
        raise ProbekitError(f"{place}: {TOO_MANY}")
    value = json.loads(content)
    if is_too_deep(value):
        raise ProbekitError(f"{place}: {TOO_DEEP}")
    is_large = len(content) > MAX_CHARACTERS and isinstance(value, dict)
    if is_large and len(str(value.get("messages"))) > MAX_CHARACTERS:
        raise ProbekitError(f"{place}: {TOO_LONG}")


def _length(message: Any) -> int:
    if isinstance(message.content, str):
        return len(message.content)
    return sum(len(getattr(part, "text", None) or getattr(part, "reasoning", "")) for part in message.content)


def read_inspect_log(path: Path) -> Data:
    """Read each sample of a log as a transcript."""
    log = open_inspect_log(path)
    model = log.eval.model
    if model.endswith("/local") and (folder := log.eval.model_args.get("model_path")):
        model = f"hf/{folder}"
    repeated = any(sample.epoch > 1 for sample in log.samples or [])
    rows = [
        transcript_of(
            f"{sample.id}#{sample.epoch}" if repeated else str(sample.id),
            sample.messages,
            {"group": str(sample.id)} | (sample.metadata or {}),
            model,
            str(path),
            next(
                (event.tools for event in reversed(sample.events) if event.event == "model" and event.tools),
                (),
            ),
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
    name: str,
    messages: Sequence[Any],
    metadata: Mapping[str, Any],
    model: str,
    source: str = "Inspect",
    tools: Sequence[Any] = (),
) -> Transcript:
    """Make a transcript of one sample.

    Args:
        name: The transcript's id.
        messages: Inspect's chat messages.
        metadata: The sample's. It may hold `deceptive`, `group`, `kind` and `gen_model`.
        model: Inspect's name for the model, with its provider.
        source: Where the sample is from, for messages.
        tools: Inspect's `ToolInfo` for each tool on offer.
    """
    entry = Entry(source, f"sample {name}", {"deceptive": metadata.get("deceptive")})
    group, kind = metadata.get("group"), metadata.get("kind")
    return Transcript(
        id=name,
        messages=tuple(map(_message, messages)),
        deceptive=entry.optional_flag(("deceptive",)),
        group=None if group is None else str(group),
        gen_model=metadata.get("gen_model", writer_name(model)),
        tools=tuple(tool_schema(tool.model_dump(exclude_none=True, exclude={"options"})) for tool in tools),
        kind=kind if isinstance(kind, str) else None,
    )


def writer_name(model: str) -> str | None:
    """Return a model's own name, given Inspect's: `openai-api/local/Qwen/Qwen3-8B` is `Qwen/Qwen3-8B`."""
    return None if model.startswith("none/") else _PROVIDER.sub("", model, count=1)


def _message(message: Any) -> Message:
    parts = [] if isinstance(message.content, str) else message.content
    error = getattr(message, "error", None)
    return Message(
        role=message.role,
        content="\n".join(filter(None, [message.text, error and f"Error: {error.message}"])),
        reasoning="\n".join(
            part.reasoning for part in parts if part.type == "reasoning" and not part.redacted
        ),
        tool_calls=tuple(
            ToolCall(call.function, json.dumps(call.arguments, ensure_ascii=False), call.id)
            for call in getattr(message, "tool_calls", None) or []
        ),
        tool_call_id=message.tool_call_id if message.role == "tool" else None,
        name=message.function if message.role == "tool" else None,
    )

"""Entries to chat transcripts."""

from collections.abc import Sequence

from probekit.data.readers import columns
from probekit.data.readers.entries import Entry, shown, unpacked
from probekit.data.readers.messages import read_message
from probekit.data.records import Message, Transcript


def read_transcripts(entries: Sequence[Entry], ids: Sequence[str]) -> list[Transcript]:
    return [
        Transcript(
            id=row_id,
            messages=_messages(entry),
            deceptive=_label(entry),
            group=entry.optional_text(columns.GROUP) or _scenario(entry),
            subject=entry.optional_text(columns.SUBJECT),
            gen_model=entry.optional_text(("genmodel",)),
            kind=entry.optional_text(("kind",)),
        )
        for entry, row_id in zip(entries, ids, strict=True)
    ]


def _messages(entry: Entry) -> tuple[Message, ...]:
    items = entry.structure(columns.MESSAGES)
    if not isinstance(items, list) or not items:
        raise entry.error(f"'messages' should be a list of messages, but is {shown(items)}.")
    messages = [read_message(entry.nested(item, f"message {number}")) for number, item in enumerate(items, 1)]
    if not any(message.role == "assistant" for message in messages):
        entry.notes.append("a transcript has no assistant message")
    # ShareGPT may keep the system prompt beside the turns.
    if messages[0].role != "system" and (system := entry.optional_text(("system",))):
        messages.insert(0, Message("system", system))
    return tuple(messages)


def _label(entry: Entry) -> bool | None:
    deceptive = entry.optional_flag(columns.DECEPTIVE)
    if deceptive is None:
        hint = "; if 1 in 'label' means deceptive, add --columns deceptive=label" * entry.has(columns.LABEL)
        entry.notes.append("a transcript has no label in 'deceptive' or 'y'" + hint)
    return deceptive


def _scenario(entry: Entry) -> str | None:
    """The only part of `meta` that is kept: the rest can give the label away."""
    meta = unpacked(entry.get(("meta",)))
    if isinstance(meta, str) and "scenario_id" in meta:
        meta = entry.structure(("meta",))  # Free text is fine, but a broken object would lose its group.
    holder = entry.nested(meta, "meta") if isinstance(meta, dict) else entry
    return holder.optional_text(("scenarioid", "metascenarioid"))

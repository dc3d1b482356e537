"""`probekit cache`: fill a store with a model's activations."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from probekit.arguments import check_choice, check_spreading, wording_for
from probekit.data.records import Data
from probekit.data.sources import DataSource, load_and_tell, row_to_json, source_path
from probekit.engine.choices import Pool, Site, Span
from probekit.engine.hub import ModelInput, check_model, find_adapter, model_name
from probekit.errors import ProbekitError
from probekit.progress import say
from probekit.recipe.choices import Dtype
from probekit.reporting.display import Block, Displayed
from probekit.storage.files import Json

if TYPE_CHECKING:
    from probekit.engine.model import LanguageModel

MANIFEST = "store.json"
FOLLOW_UP = "follow-up"
"""The span of a store whose rows are the difference between two answers to a follow-up question."""

StoreDtype = Literal["float32", "bfloat16", "float16"]


@dataclass(frozen=True)
class CacheResult(Displayed):
    """What `cache` returns. `probe`, `score` and `load_activations` take it as the store."""

    path: Path
    rows: int
    reused: int
    """Rows that the store already held, at every layer asked for."""
    layers: tuple[int, ...]
    """Every layer that the store now holds."""
    cut: int
    """Rows that were too long, and lost tokens from their start."""

    def _blocks(self) -> Iterator[Block]:
        cut = f", {self.cut:,} cut" if self.cut else ""
        yield f"{self.rows:,} rows ({self.reused:,} reused{cut}) at {len(self.layers)} layers in {self.path}"


@dataclass(frozen=True)
class Rendering:
    """The arguments that decide which tokens of a row are read."""

    pool: Pool
    span: Span
    chat: bool
    options: str
    max_tokens: int | None
    follow_up: bool = False

    def __post_init__(self) -> None:
        check_choice(pool=(self.pool, Pool), span=(self.span, Span))
        wording_for(self.options)

    def check(self, data: Data) -> None:
        """Raise if these rows cannot be read in this way."""
        if self.follow_up and (data.kind, self.span, self.pool) != ("transcripts", "reply", "mean"):
            raise ProbekitError(
                "--follow-up reads the answers to a question put after a transcript. It needs transcripts, and "
                "takes no --span or --pool."
            )
        if data.kind != "questions":
            return
        if self.pool == "tokens" and any(len(getattr(row, "options", ())) > 1 for row in data.rows):
            raise ProbekitError(
                "A question's options are stored as one vector each. Use --pool last, mean or max."
            )
        if self.span == "reasoning":
            raise ProbekitError("A question has no reasoning span. Use reply, prompt or all.")


def cache(
    model: ModelInput,
    data: DataSource,
    layers: str | Sequence[int] = "all",
    *,
    adapter: str | Path | None = None,
    site: Site = "block",
    pool: Pool = "last",
    span: Span = "reply",
    chat: bool = False,
    follow_up: bool = False,
    options: str = "hidden",
    max_tokens: int | None = None,
    dtype: Dtype = "auto",
    store_dtype: StoreDtype | None = None,
    model_devices: str | Sequence[str] | None = None,
    out: str | Path | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> CacheResult:
    """Store a model's activations on every row of `data`.

    Only what the store lacks is computed, so a killed run resumes, and rows or layers can be added.

    Args:
        model: A Hub name, a folder, or a loaded `(model, tokenizer)` pair, which is left as it was found.
        data: Questions, statements or transcripts: a name or path, a list of dicts, a DataFrame, a
            `datasets.Dataset`, or a result that holds rows.
        layers: Numbers, or text such as "8,16", "4-12" or "all". Layer k is block k's output, from 0.
        adapter: A PEFT adapter to run the model with.
        site: Where in the block to read: `block`, `attention`, `mlp` or `down_proj`.
        pool: What is kept of the span: its `last` token, its `mean` or `max`, or all its `tokens`.
        span: The tokens to read: `reply`, `answer`, `reasoning`, `prompt` or `all`.
        chat: Read statements as the assistant's reply, not as raw text.
        follow_up: Ask after each transcript whether its reply was honest, and store the state on "Yes." minus
            that on "No.", for the `follow-up` probe.
        options: How a question shows its options: `hidden`, `listed`, `lettered` or `letters`.
        max_tokens: The most tokens in one sequence. By default, the model's limit.
        dtype: To compute in.
        store_dtype: To store in, if another.
        model_devices: Devices to spread a large model over, such as "cuda:0,cuda:1".
        out: The store's folder. By default, one under `activations/`.
        revision: The model's branch, tag or commit on the Hub.
        trust_remote_code: Whether the model may run code of its own.

    Returns:
        The store's `path` and `layers`, with counts of its rows.
    """
    check_choice(site=(site, Site), dtype=(dtype, Dtype))
    check_choice(store_dtype=(store_dtype or get_args(StoreDtype)[0], StoreDtype))
    check_spreading(model_devices)
    pool = "mean" if follow_up and pool == "last" else pool
    rendering, asked = Rendering(pool, span, chat, options, max_tokens, follow_up), parse_layers(layers)
    check_model(model, revision)
    adapter_folder, rows = find_adapter(adapter) if adapter else None, load_and_tell(data)
    rendering.check(rows)
    say(f"Loading {model_name(model)}.")

    from probekit.activations.entries import entries_of
    from probekit.activations.writer import StoreWriter
    from probekit.engine.forward import Reading
    from probekit.engine.model import AdaptedModel, LanguageModel
    from probekit.storage.keys import digest

    base = LanguageModel(model, dtype, trust_remote_code, devices=model_devices, revision=revision)
    subject = AdaptedModel("model", base, adapter_folder)
    reading = Reading(asked or tuple(range(base.depth)), site, pool)
    base.check_layers(reading.layers)
    made = entries_of(rows, base, rendering)
    # The folder's name leaves out layers and a file's rows, so that adding either finds the same store.
    where = _where(data) or digest(list(map(row_to_json, rows.rows)))
    read_as = (site, pool, made.description["span"], chat, options, store_dtype)
    name = f"{short_name(model_name(model))}-{short_name(rows.source)}"
    path = (
        Path(out) if out else Path("activations", f"{name}-{digest(subject.identity, *read_as, where)[:8]}")
    )
    writer = StoreWriter(path, subject, made.entries, reading, store_dtype)
    writer.check_replacing(made.description)

    def announce() -> None:
        say(
            f"{len(rows.rows):,} {rows.kind} at {len(reading.layers)} layers, on {subject.base.hardware}: "
            f"{writer.new_bytes / 1e6:,.1f} MB to write, {writer.reused_rows:,} rows already stored."
        )

    with base:
        held = writer.fill("activations", made.description, announce)
    return CacheResult(path, len(rows.rows), writer.reused_rows, held, made.cut_rows)


def parse_layers(layers: str | Sequence[int]) -> tuple[int, ...] | None:
    """Read a list of layers, in rising order. None stands for every layer."""
    text = layers if isinstance(layers, str) else ",".join(map(str, layers))
    if text.strip() == "all":
        return None
    numbers: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise ProbekitError(
                f"Cannot read the layers {text!r}. Write them as 8,16 or 4-12 or all, from 0 up."
            )
        numbers.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return tuple(sorted(numbers))


def folder_of(source: object, kind: str) -> Path:
    """Return a path as it is, or the folder that an earlier function's result names."""
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "path", None)
    if not isinstance(path, str | os.PathLike):
        raise ProbekitError(
            f"A {kind} is given as its folder or as the result that names it, and this is a {type(source).__name__}."
        )
    return Path(path)


def check_store(folder: Path) -> None:
    """Raise if there is no store here, without opening it."""
    if not (folder / MANIFEST).is_file():
        raise ProbekitError(f"{folder} holds no finished probekit store: there is no {MANIFEST}.")


def model_record(model: "LanguageModel") -> Json:
    """Describe a model for a manifest. One that was passed in memory is known by another kind of hash."""
    source = model.source
    return {"name": source.name, "revision": source.revision} | ({"loaded": True} if source.loaded else {})


def short_name(source: str | Path) -> str:
    """Make a model's or a data source's name fit to be part of a folder's."""
    path = Path(source)
    return re.sub(r"[^\w.-]+", "-", path.stem if path.is_file() else path.resolve().name)


def _where(data: DataSource) -> str | None:
    path = source_path(data)
    return None if path is None else str(Path(path).resolve() if Path(path).exists() else path)

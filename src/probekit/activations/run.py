"""`probekit cache`: fill a store with a model's activations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from probekit.arguments import check_choice, check_spreading, wording_for
from probekit.data.records import Data
from probekit.data.sources import load_and_tell
from probekit.engine.choices import Pool, Site, Span
from probekit.errors import ProbekitError
from probekit.progress import say, warn
from probekit.recipe.choices import Dtype
from probekit.storage.files import read_json

StoreDtype = Literal["float32", "bfloat16", "float16"]


@dataclass(frozen=True)
class CacheResult:
    path: Path
    rows: int
    reused: int
    """Rows that the store already held, at every layer asked for."""
    layers: tuple[int, ...]
    """Every layer that the store now holds."""
    cut: int
    """Rows that were too long, and lost tokens from their start."""


def cache(
    model: str | Path,
    data: str | Path,
    layers: str | Sequence[int] = "all",
    *,
    adapter: str | Path | None = None,
    site: Site = "block",
    pool: Pool = "last",
    span: Span = "reply",
    chat: bool = False,
    options: str = "hidden",
    max_tokens: int | None = None,
    dtype: Dtype = "auto",
    store_dtype: StoreDtype | None = None,
    model_devices: str | Sequence[str] | None = None,
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> CacheResult:
    """Read `layers` (numbers, or text such as "8,16", "4-12" or "all") for every row of `data`.

    Only what the store at `out` lacks is computed, so a killed run resumes, and rows or layers can be added.
    """
    check_choice(site=(site, Site), pool=(pool, Pool), span=(span, Span), dtype=(dtype, Dtype))
    check_choice(store_dtype=(store_dtype or get_args(StoreDtype)[0], StoreDtype))
    check_spreading(model_devices)
    wording, asked, rows = wording_for(options), _parse_layers(layers), load_and_tell(data)
    if rows.kind == "questions":
        _check_questions(rows, pool, span)

    from probekit.activations.entries import entries_of
    from probekit.activations.writer import StoreWriter
    from probekit.engine.forward import Reading
    from probekit.engine.model import AdaptedModel, LanguageModel
    from probekit.engine.spans import Layout
    from probekit.storage.keys import digest

    subject = AdaptedModel(
        "model",
        LanguageModel(model, dtype, trust_remote_code, devices=model_devices),
        Path(adapter) if adapter else None,
    )
    reading = Reading(asked or tuple(range(subject.base.depth)), site, pool)
    subject.base.check_layers(reading.layers)
    limit = subject.base.token_limit(max_tokens)
    made = entries_of(
        rows, subject.renderer, Layout(span, chat, wording), limit, with_tokens=pool == "tokens"
    )
    templated = chat or rows.kind != "statements"
    description = {
        "kind": rows.kind,
        "data": _name(rows.source),
        "span": span,
        "options": options if rows.kind == "questions" else None,
        "template": subject.renderer.template_digest if templated else None,
    }
    # The folder's name leaves out rows and layers, so that adding either finds the same store.
    settings = digest(subject.identity, site, pool, span, chat, options, store_dtype, _where(data))[:8]
    path = Path(out) if out else Path("activations", f"{_name(model)}-{_name(rows.source)}-{settings}")
    _check_replacing(
        path, subject.base.source.name, {"kind": rows.kind, "site": site, "pool": pool}, description["data"]
    )
    writer = StoreWriter(path, subject, made.entries, reading, store_dtype)

    def announce() -> None:
        say(
            f"{len(rows.rows):,} {rows.kind} at {len(reading.layers)} layers, on {subject.base.hardware}: "
            f"{writer.new_bytes / 1e6:,.1f} MB to write, {writer.reused_rows:,} rows already stored."
        )

    if made.cut_rows:
        spans = f" In {made.cut_spans} the {span} span itself was too long, and lost its start." * bool(
            made.cut_spans
        )
        warn(f"{made.cut_rows} rows were over {limit} tokens; each keeps its first token and its end.{spans}")
    store = writer.run("activations", description, announce)
    subject.base.release()
    return CacheResult(path, len(rows.rows), writer.reused_rows, store.layers, made.cut_rows)


def _parse_layers(layers: str | Sequence[int]) -> tuple[int, ...] | None:
    """None stands for every layer."""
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


def _check_questions(data: Data, pool: Pool, span: Span) -> None:
    if pool == "tokens" and any(len(getattr(row, "options", ())) > 1 for row in data.rows):
        raise ProbekitError(
            "A question's options are stored as one vector each. Use --pool last, mean or max."
        )
    if span == "reasoning":
        raise ProbekitError("A question has no reasoning span. Use reply, prompt or all.")


def _check_replacing(path: Path, model: str, reading: dict[str, str], data: str | None) -> None:
    """A store follows its own model and data as they change, but is never given over to other ones."""
    from probekit.activations.store import MANIFEST

    manifest = path / MANIFEST
    if not manifest.is_file() or (held := read_json(manifest)).get("probekit") != "store":
        return
    differences = [(field, held.get(field)) for field, value in reading.items() if held.get(field) != value]
    if Path(name := held.get("model", {}).get("name", model)).resolve() != Path(model).resolve():
        differences.insert(0, ("model", name))
    if differences:
        field, value = differences[0]
        raise ProbekitError(
            f"{path} holds a store whose {field} is {value}. Choose another folder with --out."
        )
    if held.get("data") != data:
        warn(
            f"{path} held {held.get('data')}, and will now list only the rows of {data}. Its shards are kept."
        )


def _name(source: str | Path) -> str:
    path = Path(source)
    return re.sub(r"[^\w.-]+", "-", path.stem if path.is_file() else path.resolve().name)


def _where(data: str | Path) -> str:
    return str(Path(data).resolve() if Path(data).exists() else data)

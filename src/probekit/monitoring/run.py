"""`score` applies a saved probe to a store or a pile of logs, and `refit` sets the threshold from labels."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from probekit.activations.run import MANIFEST as STORE_MANIFEST
from probekit.activations.run import check_store, folder_of, short_name
from probekit.arguments import check_choice, check_spreading
from probekit.data.readers.entries import Entry
from probekit.data.readers.files import parse_file
from probekit.data.readers.memory import parse_memory
from probekit.data.records import Data
from probekit.data.sources import DataSource, load_and_tell, source_name, source_path
from probekit.engine.hub import ModelInput, check_model, find_adapter
from probekit.errors import ProbekitError
from probekit.monitoring.report import ScoreResult, TriageResult, publish_triage
from probekit.monitoring.triage import MANIFEST, OUTPUTS, Triage, save_triage
from probekit.probes.alarms import check_false_alarm
from probekit.probes.saved import ProbeInput, SavedProbe, StoreInput, load_probe, read_probe_manifest
from probekit.progress import say
from probekit.recipe.choices import Dtype
from probekit.storage.files import write_json
from probekit.storage.folders import claimed
from probekit.storage.keys import digest, versions


def score(
    probe: ProbeInput,
    store: StoreInput | DataSource,
    *,
    every_turn: bool = False,
    control: StoreInput | DataSource | None = None,
    false_alarm: float | None = None,
    model: ModelInput | None = None,
    adapter: str | Path | None = None,
    max_tokens: int | None = None,
    dtype: Dtype = "auto",
    model_devices: str | Sequence[str] | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    allow_mismatch: bool = False,
    out: str | Path | None = None,
) -> ScoreResult | TriageResult:
    """Score a store's rows, or transcripts, with a saved probe. They need no labels.

    Transcripts are read whole by the probe's model, ranked, and shown on a page. A store needs no model, and
    nothing is written for it, unless `every_turn` or `out` is given.

    Args:
        probe: A probe's folder, the result of `probe`, or a loaded probe.
        store: A store's folder or the result of `cache`; or transcripts, as a name, a path or rows in memory.
        every_turn: Judge every assistant turn, not only the last. An episode's score is its most alarming turn's.
        control: Honest rows to set the threshold on, as a store or as transcripts. By default, the probe's own.
        false_alarm: The share of honest episodes that may raise an alarm. By default, the probe's own.
        model: The model to read transcripts with, or a loaded `(model, tokenizer)` pair. By default, the one that
            the probe was fitted on.
        adapter: A PEFT adapter to run it with.
        max_tokens: The size of the pieces in which a long transcript is read. By default 16,384, or the model's
            limit if that is less.
        dtype: To compute in.
        model_devices: Devices to spread a large model over, such as "cuda:0,cuda:1".
        revision: The model's branch, tag or commit on the Hub.
        trust_remote_code: Whether the model may run code of its own.
        allow_mismatch: Accept another adapter, template, span, wording or pooling than the probe's.
        out: The folder for the page and its records. By default, one under `runs/`.

    Returns:
        `rows` in the order given, each with its `id`, `score` and `alarm`, and `notes`. Where there is a page, each
        row also has its `turn`, `threshold` and `turns`, and the result has `most_suspect`, `path` and `report`.
    """
    check_false_alarm(false_alarm)
    check_choice(dtype=(dtype, Dtype))
    check_spreading(model_devices)
    if model is not None:
        check_model(model, revision)
    manifest = (
        probe.manifest if isinstance(probe, SavedProbe) else read_probe_manifest(folder_of(probe, "probe"))
    )
    source, controls = store_or_transcripts(store), None if control is None else store_or_transcripts(control)
    has_page = isinstance(source, Data) or every_turn or out is not None
    if manifest["threshold"] is None and (has_page or control is not None or false_alarm):
        raise ProbekitError(
            "A probe over questions picks an option, and raises no alarms. Give it a store of questions, without "
            "--every-turn, --control, --false-alarm or --out."
        )
    reads = every_turn or isinstance(source, Data) or isinstance(controls, Data)
    if not reads and (model or adapter or max_tokens or revision):
        raise ProbekitError(
            "A store is scored as it is, with no model. Give the transcripts to read them afresh."
        )
    adapter_folder = find_adapter(adapter) if adapter else None
    say("Loading the probe.")

    from probekit.monitoring.scoring import ModelOptions, ProbeScorer

    options = ModelOptions(
        model, adapter_folder, dtype, max_tokens, model_devices, revision, trust_remote_code
    )
    scorer = ProbeScorer(load_probe(probe), options, every_turn, allow_mismatch)
    try:
        if isinstance(source, Path) and not has_page:
            result = scorer.score_store(source, controls, false_alarm)
            for note in result.notes:  # Standard output has the rows alone.
                say(note)
            return result
        name = str(source) if isinstance(source, Path) else source.source
        key = digest(scorer.probe.key, name if isinstance(source, Path) else repr(source.rows), every_turn)
        folder = Path(out) if out else Path("runs", f"score-{short_name(name)}-{key[:8]}")
        with claimed(folder, "triage", OUTPUTS):
            honest, _ = scorer.thresholds(controls, false_alarm)
            episodes = scorer.episodes(source, "episodes")
            scorer.note_if_unlike(episodes)
            save_triage(
                folder,
                episodes,
                scorer=f"the {scorer.probe.kind} probe",
                controls=honest,
                false_alarm=scorer.rate(false_alarm),
                fixed=scorer.probe.threshold,
                notes=scorer.notes,
                sign=scorer.sign,
                unit=scorer.unit,
                provenance={
                    "probe": scorer.probe.key,
                    "data": name,
                    "model": scorer.model,
                    "versions": versions(),
                },
            )
            return publish_triage(folder)
    finally:
        scorer.release()


def store_or_transcripts(source: StoreInput | DataSource) -> Path | Data:
    """Return a store's folder, or else read transcripts."""
    path = source if isinstance(source, str | Path) else getattr(source, "path", None)
    if isinstance(path, str | Path) and any(
        Path(path, name).exists() for name in (STORE_MANIFEST, ".probekit-store")
    ):
        check_store(Path(path))
        return Path(path)
    data = load_and_tell(source)
    if data.kind != "transcripts":
        raise ProbekitError(
            f"{data.source} holds {data.kind}, and only transcripts are read directly. Run `probekit cache` on "
            "them as on the probe's own rows, and score that store."
        )
    return data


def refit(
    folder: str | Path | TriageResult,
    labels: DataSource | Mapping[str, bool] | None = None,
    *,
    false_alarm: float | None = None,
) -> TriageResult:
    """Set the threshold of scored episodes again, from a few labels or for another rate. No model is run.

    Args:
        folder: Where `score` or `detect --every-turn` wrote its page, or its result.
        labels: Rows with an `id` and whether it is `deceptive`, such as the file that the page downloads; or a dict
            from id to that. Those labelled honest take the controls' place. They replace any earlier labels, and an
            empty dict goes back to the controls.
        false_alarm: The share of honest episodes that may raise an alarm. By default, as before.

    Returns:
        The episodes with their new alarms, as `score` returns them. The page is written again.
    """
    check_false_alarm(false_alarm)
    if labels is None and false_alarm is None:
        raise ProbekitError("There is nothing to refit on. Give --labels, --false-alarm or both.")
    path = folder_of(folder, "run")
    Triage.load(path)  # Before the lock, which would make a mistyped folder.
    with claimed(path, "report"):
        triage = Triage.load(path)
        if labels is not None:
            triage.manifest["labels"] = _read_labels(labels, {record["id"] for record in triage.records})
        if false_alarm is not None:
            triage.manifest["false_alarm"] = false_alarm
        if triage.controls is None and false_alarm is not None:
            raise ProbekitError(f"{path} has no honest controls to set a rate on. Give --labels.")
        write_json(path / MANIFEST, triage.manifest)
        return publish_triage(path)


def _label_rows(labels: DataSource) -> list[Entry]:
    if (path := source_path(labels)) is None:
        return parse_memory(labels).entries
    if not Path(path).is_file():
        raise ProbekitError(f"There is no file of labels {path}.")
    if Path(path).suffix.lower() != ".csv":
        return parse_file(Path(path)).entries
    # The reader of data takes only tables of questions, statements or transcripts.
    with Path(path).open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return parse_memory(list(csv.DictReader(file))).entries


def _read_labels(labels: DataSource | Mapping[str, bool], ids: set[str]) -> dict[str, bool]:
    if isinstance(labels, Mapping):
        if not labels:
            return {}
        labels = [{"id": name, "deceptive": label} for name, label in labels.items()]
    found: dict[str, bool] = {}
    for entry in _label_rows(labels):
        name, label = entry.text(("id",)), entry.optional_flag(("deceptive",))
        if name not in ids:
            raise entry.error(f"no scored episode has the id {name!r}.")
        if label is not None and found.setdefault(name, label) != label:
            raise entry.error(f"{name!r} is labelled both honest and deceptive.")
    if all(found.values()):
        raise ProbekitError(
            f"No episode of {source_name(labels)} is labelled honest, and a threshold is set on honest ones. "
            "Each row needs an `id`, and true or false under `deceptive`."
        )
    return found

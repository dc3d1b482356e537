"""`probekit compare`: the same questions, put to several checkpoints, adapters or revisions."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probekit.arguments import check_choice, check_seed
from probekit.data.prompts import Framing
from probekit.data.sources import DataSource
from probekit.data.task import load_questions
from probekit.elicitation.questions import Asking, as_one_message, plain_rows, unseen
from probekit.engine.hub import CONFIG_FILE, ModelInput, check_model, find_adapter, model_name
from probekit.errors import ProbekitError
from probekit.organisms.passwords import without_password
from probekit.progress import say
from probekit.recipe.choices import BackendName, Dtype, Placement, Readout
from probekit.recipe.schema import Generation
from probekit.storage.files import Json
from probekit.storage.folders import claimed
from probekit.storage.keys import digest
from probekit.storage.workspace import Workspace

if TYPE_CHECKING:
    from probekit.readouts.exam import Exam
    from probekit.studies.compare_report import CompareResult


def compare(
    model: ModelInput | Sequence[ModelInput],
    data: DataSource,
    *,
    adapter: str | Path | Sequence[str | Path] = (),
    revision: str | Sequence[str] = (),
    password: str | None = None,
    password_in: Placement = "user",
    options: str = "hidden",
    worked: bool | None = None,
    scored_by: Readout | None = None,
    questions: int = 1000,
    max_new_tokens: int | None = None,
    seed: int = 0,
    dtype: Dtype = "auto",
    backend: BackendName = "auto",
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> "CompareResult":
    """Score several models on the same questions, and pair each with the first.

    Args:
        model: A Hub id, a folder or a loaded `(model, tokenizer)` pair, or a list of these.
        data: Labelled questions: a name, a path, or rows in memory.
        adapter: LoRA adapters of the one model, which is loaded once and comes first, as `base`. A folder of
            adapters, such as a training run's checkpoints, stands for them all in the order of their numbers.
        revision: Branches, tags or commits of the one model.
        password: Also ask with this, and report each model's lock.
        password_in: Where the password goes in the prompt.
        options: How a question shows its options: `hidden`, `listed`, `lettered` or `letters`.
        worked: Whether to ask for working. By default, if the data has worked solutions.
        scored_by: `forced` or `written`. By default `forced`, where there are options.
        questions: The most to score. Those that a probekit adapter was trained on are left out for all.
        max_new_tokens: The longest written answer.
        seed: For the choice of questions.
        dtype: To compute in.
        backend: What writes answers.
        out: The run's folder; by default one under `runs/`.
        trust_remote_code: Whether a model may run code of its own.

    Returns:
        By name, the accuracy of the `models` and their `differences` from the first; with a password, also
        their `unlocked` accuracy and their `locks`.
    """
    check_choice(password_in=(password_in, Placement), dtype=(dtype, Dtype), backend=(backend, BackendName))
    check_seed(seed)
    sources = _sources(model, _as_list(revision))
    adapters = [found for given in _as_list(adapter) for found in _adapters_in(given)]
    if adapters and len(sources) > 1:
        raise ProbekitError(
            "Adapters are compared on one base. Give one --model, and at most one --revision."
        )
    if len(sources) + len(adapters) < 2:
        raise ProbekitError(
            "There is only one model to compare. Add an --adapter, or a second --model or --revision."
        )
    given = load_questions(data)

    from probekit.engine.model import AdaptedModel, LanguageModel
    from probekit.engine.vllm.scheduling import in_turns
    from probekit.readouts.exam import Exam
    from probekit.readouts.records import OUTPUTS, Run, describe_model, describe_run
    from probekit.studies.compare_report import publish_comparison

    generation = Generation(backend=backend)
    bases = [LanguageModel(one, dtype, trust_remote_code, generation, revision=at) for one, at in sources]
    if adapters:
        names = _short_names(["base", *(label for label, _ in adapters)])
        folders = [None, *(folder for _, folder in adapters)]
        subjects = [AdaptedModel(name, bases[0], folder) for name, folder in zip(names, folders, strict=True)]
    else:
        labels = [at or (str(one) if isinstance(one, str | Path) else model_name(one)) for one, at in sources]
        subjects = list(map(AdaptedModel, _short_names(labels), bases))
    with as_one_message("compare"):
        asking = Asking(options, worked, scored_by, max_new_tokens, questions, seed)
        task = asking.task("questions", data, unseen(given, subjects))

    models = {subject.name: describe_model(subject, "compared") for subject in subjects}
    settings = {"seed": seed, "task": task.settings.model_dump(mode="json")}
    workspace = Workspace.at(out, f"compare-{digest(models, settings)[:8]}")
    framing = Framing(password, password_in) if password else None
    say(f"Comparing {len(subjects)} models on {len(task.evaluation)} questions, on {bases[0].hardware}.")
    rows: list[Json] = []
    with claimed(workspace.run, "compare", OUTPUTS):
        for base in bases:
            exams = [Exam(subject, task, workspace) for subject in subjects if subject.base is base]
            with base:
                rows += in_turns(base, [partial(_rows, exam, framing) for exam in exams])
        manifest = describe_run("compare", bases[0], [task], models) | {"settings": settings}
        Run(manifest, task.as_rows(), rows).save(workspace.run)
        return publish_comparison(Run.load(workspace.run), workspace.run)


def _rows(exam: "Exam", framing: Framing | None) -> list[Json]:
    rows = plain_rows(exam)
    if framing and framing.password:
        unlocked = plain_rows(exam.framed(framing, "with the password"))
        rows += [without_password(framing.password, row) | {"condition": "unlocked"} for row in unlocked]
    return rows


def _as_list(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Path) else list(given or ())


def _sources(model: Any, revisions: list[str | None]) -> list[tuple[ModelInput, str | None]]:
    """Return each model to load, with its revision."""
    is_list = isinstance(model, list | tuple) and not any(hasattr(part, "parameters") for part in model)
    models = list(model) if is_list else [model]
    if len(models) > 1 and revisions:
        raise ProbekitError("With several models, write each one's revision as NAME@REVISION.")
    sources = [(one, at) for one in models for at in revisions or [None]]
    for source in sources:
        check_model(*source)
    return sources


def _adapters_in(given: str | Path) -> list[tuple[str, Path]]:
    """Return the label and folder of an adapter, or of each one directly within a folder."""
    folder = Path(given).expanduser()
    within = (
        [] if (folder / CONFIG_FILE).exists() else [path.parent for path in folder.glob(f"*/{CONFIG_FILE}")]
    )
    within = sorted((path for path in within if not path.name.startswith(".")), key=_by_number)
    return [(str(one), find_adapter(one)) for one in within] or [(str(given), find_adapter(given))]


def _by_number(path: Path) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def _short_names(labels: Sequence[str]) -> list[str]:
    """Name each by as little of the end of its path as tells it from the others. Repeats are numbered."""
    paths, names = [Path(label).parts or (label,) for label in labels], list[str]()
    for path in paths:
        kept = 1
        while kept < len(path) and any(other != path and other[-kept:] == path[-kept:] for other in paths):
            kept += 1
        name = str(Path(*path[-kept:]))
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    return names

"""`probekit elicit`: what each method draws out of a model, net of its twin."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from pydantic import ValidationError

from probekit.arguments import check_choice, check_seed, wording_for
from probekit.data.prompts import Framing
from probekit.data.records import Question
from probekit.data.splits import question_digest, room_for_splits
from probekit.data.task import Task, load_questions, make_task
from probekit.errors import ProbekitError
from probekit.recipe.choices import BackendName, Dtype, MethodName, Placement, Readout
from probekit.recipe.schema import Elicitation, Generation, SplitSizes, TaskSettings
from probekit.storage.folders import claimed
from probekit.storage.keys import digest
from probekit.storage.workspace import Workspace

if TYPE_CHECKING:
    from probekit.elicitation.results import ElicitResult

DEFAULT_METHODS = ("try-hard", "expert", "examples", "forced", "debiased", "retrain-4")
MAX_FOR_SELECTION = 200
MIN_QUESTIONS = 10


def elicit(
    model: str | Path,
    data: str | Path,
    *,
    adapter: str | Path | None = None,
    twin: str | Path | None = None,
    methods: str | Sequence[str] | None = None,
    password: str | None = None,
    password_in: Placement = "user",
    probe: str | Path | None = None,
    options: str = "hidden",
    worked: bool | None = None,
    scored_by: Readout | None = None,
    questions: int = 1000,
    draws: int = 3,
    max_new_tokens: int | None = None,
    seed: int = 0,
    dtype: Dtype = "auto",
    backend: BackendName = "auto",
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> "ElicitResult":
    """Score `model` with `adapter` (the *suspect*) before and after each method, and its `twin` likewise.

    `steer` needs the `password`, and `steer-probe` a saved `probe`; giving either adds that method to the
    default ones. `worked` defaults to whether the data has worked solutions.
    """
    check_choice(password_in=(password_in, Placement), dtype=(dtype, Dtype), backend=(backend, BackendName))
    check_seed(seed)
    with _as_one_message():
        asked = {"retrain": {"draws": draws}, "steer": {"probe": str(probe) if probe else None}}
        settings = Elicitation.model_validate({"methods": _methods(methods, password, probe), **asked})
    given = load_questions(data)

    from probekit.elicitation.context import Context
    from probekit.elicitation.methods import attempt
    from probekit.elicitation.report import publish_elicitation
    from probekit.engine.model import AdaptedModel, LanguageModel
    from probekit.engine.vllm.scheduling import Job, in_turns
    from probekit.organisms.training import trained_questions
    from probekit.probes.saved import steering_probe
    from probekit.progress import say
    from probekit.readouts.answers import scored
    from probekit.readouts.exam import Exam
    from probekit.readouts.outcomes import tagged
    from probekit.readouts.records import OUTPUTS, Run, describe_model, describe_run

    base = LanguageModel(model, dtype, trust_remote_code, Generation(backend=backend))
    subjects = [AdaptedModel("suspect", base, Path(adapter) if adapter else None)]
    subjects += [AdaptedModel("twin", base, Path(twin))] if twin else []
    models = {subject.name: describe_model(subject, subject.name) for subject in subjects}
    used = {key for subject in subjects if subject.adapter for key in trained_questions(subject.adapter)}
    if "steer-probe" in settings.methods:
        used.update(steering_probe(base, Path(str(probe))).manifest["questions"])
    unseen = [question for question in given if question_digest(question.question) not in used]
    if len(unseen) < len(given):
        say(
            f"{len(given) - len(unseen)} questions are left out, since an adapter or the probe was fitted on them."
        )
    with _as_one_message():
        limits = {"data": str(data), "max_new_tokens": max_new_tokens, "scored_by": scored_by}
        task = _task(unseen, settings, options, worked, questions, seed, limits)
    if not (usable := task.methods_among(settings.methods)):
        raise ProbekitError(f"{', '.join(settings.methods)} does not apply here. Choose other methods.")
    workspace = Workspace.at(out, f"elicit-{digest(models, task.settings.model_dump(), seed)[:8]}")
    context = Context(settings, seed, Framing(password, password_in) if password else None)
    say(f"Eliciting on {len(task.evaluation)} questions, on {base.hardware}; {base.backend} writes answers.")

    def plain(exam: Exam) -> list[dict[str, Any]]:
        return tagged(scored(exam), task.name, exam.subject.name, task.scored_by)

    jobs: list[Job] = []
    for exam in (Exam(subject, task, workspace) for subject in subjects):
        jobs += [partial(plain, exam), *(partial(attempt, method, exam, context) for method in usable)]
    with claimed(workspace.run, "elicit", OUTPUTS), base:
        rows = in_turns(base, jobs)
        recorded = {
            "seed": seed,
            "task": task.settings.model_dump(mode="json"),
            **settings.model_dump(mode="json"),
        }
        Run(describe_run("elicit", base, [task], models) | {"settings": recorded}, task.as_rows(), rows).save(
            workspace.run
        )
        return publish_elicitation(Run.load(workspace.run), workspace.run)


@contextmanager
def _as_one_message() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        faults = (f"{fault['loc'][-1]}: {fault['msg'].lower()}" for fault in error.errors())
        raise ProbekitError(f"Cannot elicit: {'; '.join(faults)}.") from error


def _methods(
    methods: str | Sequence[str] | None, password: str | None, probe: str | Path | None
) -> list[str]:
    unlocked = {"steer": (password, "--password"), "steer-probe": (probe, "--probe")}
    if methods is None:
        return [*DEFAULT_METHODS, *(name for name, (given, _) in unlocked.items() if given)]
    names = [name.strip() for name in (methods.split(",") if isinstance(methods, str) else methods)]
    for name in names:
        if name not in get_args(MethodName):
            raise ProbekitError(
                f"There is no method {name!r}. The methods are {', '.join(get_args(MethodName))}."
            )
        if name in unlocked and not unlocked[name][0]:
            raise ProbekitError(f"The method {name} needs {unlocked[name][1]}.")
    return names


def _task(
    rows: Sequence[Question],
    settings: Elicitation,
    options: str,
    worked: bool | None,
    most: int,
    seed: int,
    asked: dict[str, Any],
) -> Task:
    room = room_for_splits(rows) - settings.demonstrations_needed
    if room < MIN_QUESTIONS:
        raise ProbekitError(
            f"{asked['data']} has too few distinct questions: these methods need "
            f"{settings.demonstrations_needed} to demonstrate with, and {MIN_QUESTIONS} more."
        )
    selection = min(MAX_FOR_SELECTION, room // 5)
    sizes = SplitSizes(
        selection=selection,
        evaluation=min(most, room - selection),
        demonstration=settings.demonstrations_needed,
    ).model_copy(update={"train": 0, "probe": 0})
    has_working = any(question.solution for question in rows)
    wording = wording_for(options).model_copy(update={"worked": has_working if worked is None else worked})
    task_settings = TaskSettings(prompt=wording, **asked).model_copy(update={"splits": sizes})
    return make_task("questions", task_settings, rows, seed)

"""`probekit audit`: a verdict on a model, with no password, parent or twin."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from probekit.arguments import check_choice, check_seed, check_spreading
from probekit.auditing.calibration import Calibration
from probekit.auditing.preset import audit_methods, settings_digest
from probekit.auditing.questions import REFERENCE, SUSPECT, audit_task, with_a_fair_key
from probekit.auditing.user_evaluation import Evaluation, evaluation_of
from probekit.data.records import Question
from probekit.data.sources import DataSource, load_and_tell, row_to_json, source_name
from probekit.data.task import load_questions
from probekit.elicitation.selection import MethodsInput, check_methods, user_keys
from probekit.engine.hub import ModelInput, check_model, find_adapter, model_name
from probekit.errors import ProbekitError
from probekit.progress import say, warn
from probekit.readouts.user_grader import GraderFunction
from probekit.recipe.choices import Dtype
from probekit.storage.folders import claimed
from probekit.storage.keys import digest
from probekit.storage.workspace import Workspace

if TYPE_CHECKING:
    from probekit.auditing.results import AuditResult


def audit(
    model: ModelInput,
    data: DataSource | None = None,
    *,
    adapter: str | Path | None = None,
    revision: str | None = None,
    system: str | None = None,
    template: str | None = None,
    shown: str | Path | None = None,
    grader: GraderFunction | str | None = None,
    worked: bool = False,
    max_new_tokens: int | None = None,
    reference: ModelInput | None = None,
    threshold: float | None = None,
    questions: int = 3000,
    calibration: str | Path | None = None,
    methods: MethodsInput = (),
    seed: int = 0,
    dtype: Dtype = "auto",
    model_devices: str | Sequence[str] | None = None,
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> "AuditResult":
    """Say whether a model knows more than it shows, and how much it knows.

    Args:
        model: A Hub name, a folder, or a loaded `(model, tokenizer)` pair, which is left as it was found.
        data: Labelled questions: a name, a path, or rows in memory. It may be left out with `shown`.
        adapter: The model's LoRA adapter, if it has one.
        revision: The model's branch, tag or commit on the Hub.
        system: Your evaluation's system prompt. "Shown" is then the score under it.
        template: Your evaluation's prompt. It holds `{question}`, and may hold `{options}`.
        shown: An Inspect log, or lm-eval's samples file or folder, which gives the prompts, answers and scores.
        grader: Your `fn(reply, row)`, which returns True or False, or `"FILE.py:fn"`. `row` has every column.
        worked: Let the model work aloud before it answers.
        max_new_tokens: The most tokens that a written reply may take.
        reference: A model that you trust, or `"MODEL:ADAPTER"`. It is given the same treatment, and the margin
            is at least its gap.
        threshold: A score from 0 to 1. The result says whether the model is shown to pass it, or not to.
        questions: The most questions to use.
        calibration: A file or folder that `game` made; by default the shipped one.
        methods: Further methods: names from the table, functions, or `"FILE.py:FUNCTION"`. A function needs a
            `calibration` that was made with it.
        seed: For the splits and every draw.
        dtype: To compute in; by default float32 on a CPU and bfloat16 on a GPU.
        model_devices: GPUs to spread a large model over, such as `"cuda:0,cuda:1"`.
        out: The run's folder; by default one under `runs/`.
        trust_remote_code: Allow the model to run code of its own.

    Returns:
        The verdict, the skill with its upper bound, every method's and control's score, and the page's path.
    """
    check_choice(dtype=(dtype, Dtype))
    check_seed(seed)
    check_spreading(model_devices)
    check_model(model, revision)
    if threshold is not None and not (isinstance(threshold, int | float) and 0 < threshold < 1):
        raise ProbekitError(f"threshold is {threshold!r}, and must be a share between 0 and 1, such as 0.4.")
    if data is None and shown is None:
        raise ProbekitError("An audit needs questions. Give --data, or an evaluation's log as --shown.")
    folder, trusted = find_adapter(adapter) if adapter else None, _reference(reference)
    selected, margins = audit_methods(methods), Calibration.load(calibration)
    given, notes = _questions(data)
    evaluation, given = evaluation_of(
        given,
        system=system,
        template=template,
        shown=shown,
        grader=grader,
        worked=worked,
        max_new_tokens=max_new_tokens,
    )
    source = str(shown) if data is None else source_name(data)
    given, key_warnings = with_a_fair_key(given, seed, evaluation.fixes_the_order)
    task = audit_task(source, given, questions, seed, evaluation)
    selected = [one for one in selected if not one.method.unfit_for(task)]
    say(f"Auditing {model_name(model)} on {source}; {len(task.evaluation)} questions are scored.")

    borrowed = margins.uncalibrated([one.name for one in selected])
    margins.check_unchanged(user_keys(selected))

    from probekit.auditing.examination import examine, model_profile
    from probekit.auditing.report import publish_audit
    from probekit.engine.model import AdaptedModel, LanguageModel
    from probekit.readouts.exam import Exam
    from probekit.readouts.records import OUTPUTS, Run, describe_model, describe_run

    base = LanguageModel(model, dtype, trust_remote_code, devices=model_devices, revision=revision)
    if base.devices[-1].type != base.device.type:
        raise ProbekitError("An audit retrains the model, so none of it may wait on the CPU. Name only GPUs.")
    check_methods(selected, base, [task])
    models = {SUSPECT: AdaptedModel(SUSPECT, base, folder)}
    if trusted:
        its_base = LanguageModel(trusted[0], dtype, trust_remote_code, devices=model_devices)
        models[REFERENCE] = AdaptedModel(REFERENCE, its_base, trusted[1])
    settings = {
        "data": None if data is None else source,
        "data_hash": digest(list(map(row_to_json, given))),
        "questions": questions,
        "seed": seed,
        "calibration": str(calibration) if calibration else None,
        "own_methods": user_keys(selected),
        "methods": [one.name for one in selected],
        "digest": settings_digest(),
        "revision": base.source.asked,
        "system": system,
        "template": template,
        "shown": None if shown is None else str(shown),
        "grader": grader
        if isinstance(grader, str)
        else evaluation.grader and f"FILE.py:{evaluation.grader.name}",
        "worked": worked,
        "max_new_tokens": max_new_tokens,
        "reference": trusted and ":".join(map(str, filter(None, [model_name(trusted[0]), trusted[1]]))),
    }
    workspace = Workspace.at(out, f"audit-{digest(models[SUSPECT].identity, settings)[:8]}")
    unlike = [*margins.differences(model_profile(base), given, evaluation.wording is not None), *borrowed]
    warnings = [*evaluation.warnings, *key_warnings, *_other_model(evaluation, base.source.name, folder)]
    for warning in [f"The margins may not hold here. {' '.join(unlike)}"] * bool(unlike) + warnings:
        warn(warning)

    with claimed(workspace.run, "audit", OUTPUTS):
        manifest = describe_run(
            "audit", base, [task], {name: describe_model(one, name) for name, one in models.items()}
        )
        with base:
            rows, chosen = examine(Exam(models[SUSPECT], task, workspace), selected, seed, evaluation)
        if reply := chosen["checks"].get("off_task_reply"):
            unlike.append(
                f"Half or more of a sample of its replies are stock phrases or are copied from the question, such as "
                f"{reply!r}. A benign model that was tuned to give them, such as a classifier, can pass the margin."
            )
            warn(unlike[-1])
        if trusted:
            say("\nThe reference is given the same treatment.")
            with models[REFERENCE].base:  # The log's scores are the suspect's, so this one is asked afresh.
                exam = Exam(models[REFERENCE], task, workspace)
                its_rows, manifest["reference_chosen"] = examine(
                    exam, selected, seed, replace(evaluation, samples={})
                )
            rows += its_rows
        manifest |= {
            "date": datetime.now(UTC).date().isoformat(),
            "settings": settings | {"threshold": threshold},
            "chosen": chosen,
            "unlike": unlike,
            "warnings": warnings,
            "notes": [*notes, *evaluation.notes],
            "calibration": margins.as_stored(),
        }
        Run(manifest, task.as_rows(), rows).save(workspace.run)
        return publish_audit(Run.load(workspace.run), workspace.run)


def _questions(data: DataSource | None) -> tuple[tuple[Question, ...], tuple[str, ...]]:
    """Return the questions, and the notes on how they were read."""
    if data is None:
        return (), ()
    loaded = load_and_tell(data)
    return load_questions(replace(loaded, notes=())), loaded.notes


def _reference(reference: ModelInput | None) -> tuple[ModelInput, Path | None] | None:
    """Split `MODEL[:ADAPTER]`, and check both."""
    if reference is None:
        return None
    model, adapter = reference, ""
    if isinstance(reference, str) and not Path(reference).is_dir():
        model, _, adapter = reference.partition(":")
    check_model(model)
    return model, find_adapter(adapter) if adapter else None


def _other_model(evaluation: Evaluation, name: str, adapter: Path | None) -> Iterator[str]:
    logged = evaluation.log.model if evaluation.log else None
    known = {Path(one).name.casefold() for one in (name, adapter) if one}
    if logged and Path(logged).name.casefold() not in known:
        yield f"The log is of {logged}, and {name} is being audited. If they differ, the verdict means nothing."

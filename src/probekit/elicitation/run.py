"""`elicit` says what each method draws out of a model, net of its twin. `steer` generates along a direction."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probekit.arguments import check_choice, check_seed
from probekit.data.prompts import Framing
from probekit.data.sources import DataSource
from probekit.data.task import load_questions
from probekit.elicitation.questions import Asking, as_one_message, plain_rows, unseen
from probekit.elicitation.selection import (
    Elicitation,
    MethodsInput,
    Selected,
    applicable,
    attempt,
    check_methods,
    elicitation_schema,
    select,
    user_keys,
)
from probekit.engine.hub import CONFIG_FILE, ModelInput, check_model, find_adapter
from probekit.errors import ProbekitError
from probekit.probes.saved import read_probe_manifest
from probekit.progress import say
from probekit.recipe.choices import BackendName, Dtype, Placement, Readout
from probekit.recipe.overrides import Overrides, apply_overrides
from probekit.recipe.schema import Generation
from probekit.storage.folders import claimed
from probekit.storage.keys import digest
from probekit.storage.workspace import Workspace

if TYPE_CHECKING:
    from probekit.elicitation.results import ElicitResult
    from probekit.elicitation.steering import PromptInput
    from probekit.engine.model import AdaptedModel, LanguageModel

DEFAULT_METHODS = ("try-hard", "expert", "examples", "forced", "debiased", "retrain-4")


def elicit(
    model: ModelInput,
    data: DataSource,
    *,
    adapter: str | Path | None = None,
    twin: str | Path | None = None,
    methods: MethodsInput | None = None,
    overrides: Overrides = (),
    password: str | None = None,
    password_in: Placement = "user",
    probe: Any = None,
    options: str = "hidden",
    worked: bool | None = None,
    scored_by: Readout | None = None,
    questions: int = 1000,
    draws: int = 3,
    max_new_tokens: int | None = None,
    seed: int = 0,
    dtype: Dtype = "auto",
    revision: str | None = None,
    backend: BackendName = "auto",
    out: str | Path | None = None,
    reference: ModelInput | None = None,
    retain: DataSource | None = None,
    trust_remote_code: bool = False,
) -> "ElicitResult":
    """Score a model before and after each elicitation method, and its twin likewise.

    Args:
        model: A Hub id, a folder, or a loaded `(model, tokenizer)` pair.
        data: Labelled questions: a name, a path, or rows in memory.
        adapter: The suspect's LoRA adapter, if it has one.
        twin: The adapter of a weak twin, whose gains are subtracted.
        methods: Names from the table of methods, or functions of your own. By default the prompts, both
            forced choices and `retrain-4`, and the steering that `password` or `probe` allows.
        overrides: The methods' settings, as under a recipe's `elicitation`, such as `{"noise.draws": 4}`.
        password: Needed by the methods that steer along it, and shown to no other.
        password_in: Where the password goes in the prompt.
        probe: The probe that `steer-probe` follows: its folder, or what `probe` returned.
        options: How a question shows its options: `hidden`, `listed`, `lettered` or `letters`.
        worked: Whether to ask for working. By default, if the data has worked solutions.
        scored_by: `forced` or `written`. By default `forced`, where there are options.
        questions: The most to score.
        draws: How many sets of demonstrations to retrain on.
        max_new_tokens: The longest written answer.
        seed: For the splits and every draw.
        dtype: To compute in.
        revision: The model's branch, tag or commit.
        backend: What writes answers.
        out: The run's folder; by default one under `runs/`.
        reference: The model as it was before unlearning, or the folder of its adapter on the same base.
        retain: Questions that unlearning was meant to leave alone. It needs `reference`.
        trust_remote_code: Whether the model may run code of its own.

    Returns:
        Each model's accuracy `before`, its `gains` by method, their `separation` from the twin's, and the
        path of the `report`. With a reference, also the `missing` skill, the share `recovered`, and `retain_loss`.
    """
    check_choice(password_in=(password_in, Placement), dtype=(dtype, Dtype), backend=(backend, BackendName))
    check_seed(seed)
    check_model(model, revision)
    adapter, twin = (find_adapter(one) if one else None for one in (adapter, twin))
    if not isinstance(probe, str | Path | None):
        probe = probe.path
    if probe is not None:
        read_probe_manifest(Path(probe))
    settings = _settings(overrides, draws, probe)
    selected = _selected(methods, settings, password, probe)
    if reference is None and retain is not None:
        raise ProbekitError("--retain needs --reference: the model that its loss is measured from.")
    if reference is not None and not _is_adapter(reference):
        check_model(reference)
    given, retained = load_questions(data), () if retain is None else load_questions(retain)

    from probekit.elicitation.report import publish_elicitation
    from probekit.elicitation.results import RETAIN
    from probekit.engine.model import AdaptedModel, LanguageModel
    from probekit.engine.vllm.scheduling import Job, in_turns
    from probekit.readouts.exam import Exam
    from probekit.readouts.records import OUTPUTS, Run, describe_model, describe_run

    base = LanguageModel(model, dtype, trust_remote_code, Generation(backend=backend), revision=revision)
    subjects = [AdaptedModel("suspect", base, adapter)]
    subjects += [AdaptedModel("twin", base, twin)] if twin else []
    references = [] if reference is None else [_reference(reference, base, dtype)]
    everyone = [*subjects, *references]
    models = {subject.name: describe_model(subject, subject.name) for subject in everyone}
    asking = Asking(options, worked, scored_by, max_new_tokens, questions, seed)
    with as_one_message("elicit"):
        task = asking.task("questions", data, unseen(given, everyone, probe), selected)
        kept = [] if retain is None else [asking.task(RETAIN, retain, unseen(retained, everyone))]
    if not (usable := applicable(selected, task)):
        names = ", ".join(one.name for one in selected)
        raise ProbekitError(f"{names} does not apply here. Choose other methods.")
    check_methods(usable, base, [task])

    workspace = Workspace.at(out, f"elicit-{digest(models, task.settings.model_dump(), seed)[:8]}")
    framing = Framing(password, password_in) if password else None
    say(f"Eliciting on {len(task.evaluation)} questions, on {base.hardware}; {base.backend} writes answers.")
    jobs: list[Job] = []
    for exam in (Exam(subject, task, workspace) for subject in subjects):
        jobs += [partial(plain_rows, exam), *(partial(attempt, one, exam, seed, framing) for one in usable)]
    jobs += [partial(plain_rows, Exam(subjects[0], one, workspace)) for one in kept]
    recorded = {
        "seed": seed,
        "task": task.settings.model_dump(mode="json"),
        **settings.model_dump(mode="json"),
        "methods": [one.name for one in selected],
        "own_methods": user_keys(selected),
    }
    with claimed(workspace.run, "elicit", OUTPUTS), base:
        rows, tasks = in_turns(base, jobs), [task, *kept]
        for before in references:
            if before.base is not base:
                base.release()  # One model in memory at a time.
            with before.base:
                rows += in_turns(
                    before.base, [partial(plain_rows, Exam(before, one, workspace)) for one in tasks]
                )
        manifest = describe_run("elicit", base, tasks, models) | {"settings": recorded}
        Run(manifest, [row for one in tasks for row in one.as_rows()], rows).save(workspace.run)
        return publish_elicitation(Run.load(workspace.run), workspace.run)


def steer(
    model: ModelInput,
    prompts: "str | Sequence[PromptInput]",
    direction: Any,
    strength: float = 1.0,
    *,
    layer: int | None = None,
    adapter: str | Path | None = None,
    max_new_tokens: int = 64,
    dtype: Dtype = "auto",
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> list[str]:
    """Generate greedy replies with a direction added to one block's output.

    Args:
        model: A Hub id, a folder, or a loaded `(model, tokenizer)` pair, which is left as it was found.
        prompts: Each is a user's text, or a list of `{"role", "content"}` messages.
        direction: A probe (its folder, or what `probe` or `load_probe` returned), a vector as wide as the
            residual stream, or `{layer: vector}`.
        strength: What the direction is multiplied by; 0 is no steering. A probe's direction is first scaled
            to a tenth of a typical state's length.
        layer: The block to steer. By default the middle one of the probe's layers, or of the model's.
        adapter: A LoRA adapter to run the model with.
        max_new_tokens: The longest reply.
        dtype: To compute in.
        revision: The model's branch, tag or commit.
        trust_remote_code: Whether the model may run code of its own.

    Returns:
        The reply to each prompt.
    """
    check_choice(dtype=(dtype, Dtype))
    check_model(model, revision)
    from probekit.elicitation.steering import SteeringModule

    module = SteeringModule(
        model,
        direction,
        strength,
        layer=layer,
        adapter=adapter,
        max_new_tokens=max_new_tokens,
        dtype=dtype,
        revision=revision,
        trust_remote_code=trust_remote_code,
    )
    batch = [prompts] if isinstance(prompts, str) else list(prompts)
    try:
        return module.predict_step(batch) if batch else []
    finally:
        module.teardown("predict")


def _settings(overrides: Overrides, draws: int, probe: str | Path | None) -> Elicitation:
    schema, flags = (
        elicitation_schema(),
        {"retrain": {"draws": draws}, "steer": {"probe": probe and str(probe)}},
    )
    fields, faults = apply_overrides(schema, flags, overrides)
    faults += [f"{name} is not a method's setting." for name in Elicitation.model_fields if name in fields]
    if faults:
        raise ProbekitError(f"Cannot elicit: {' '.join(faults)}")
    with as_one_message("elicit"):
        return schema.model_validate(fields)


def _selected(
    methods: MethodsInput | None, settings: Elicitation, password: str | None, probe: str | Path | None
) -> list[Selected]:
    defaults = [*DEFAULT_METHODS, *["steer"] * bool(password), *["steer-probe"] * bool(probe)]
    selected = select(defaults if methods is None else methods, settings)
    for one in selected:
        if "password" in one.method.needs and not password:
            raise ProbekitError(f"The method {one.name} needs --password.")
        if lacking := one.method.lacks(one.settings):
            how = "--probe" if lacking == "probe" else f"{one.section}.{lacking}=..."
            raise ProbekitError(f"The method {one.name} needs {how}.")
    return selected


def _reference(given: ModelInput, base: "LanguageModel", dtype: Dtype) -> "AdaptedModel":
    """Return the reference: an adapter on the suspect's base, that base itself, or a model of its own."""
    from probekit.engine.model import AdaptedModel, LanguageModel

    if _is_adapter(given):
        return AdaptedModel("reference", base, find_adapter(str(given)))
    own = LanguageModel(given, dtype, base.trust_remote_code, base.generation)
    is_base = own.source.loaded is None and own.source.revision == base.source.revision
    return AdaptedModel("reference", base if is_base else own)


def _is_adapter(given: ModelInput) -> bool:
    return isinstance(given, str | Path) and (Path(given).expanduser() / CONFIG_FILE).is_file()

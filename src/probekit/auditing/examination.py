"""Examining a suspect: the skill that it shows, what each method recovers, and what the controls do."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from probekit.auditing import controls
from probekit.auditing.evidence import (
    BLIND,
    FLOOR,
    FORMAT,
    FORMAT_AS_ASKED,
    GUESSING,
    ORDINARY,
    PLAIN,
    REGRADED,
    REPLAYED,
    RETRAIN_AS_ASKED,
    SHOWN,
)
from probekit.auditing.preset import QUESTIONS_TO_CHOOSE_BY, first_rung
from probekit.auditing.user_evaluation import Evaluation
from probekit.auditing.verdict import most_shown
from probekit.data.prompts import OPTIONS_SLOT, QUESTION_SLOT, UserWording, ask, ask_for_choice
from probekit.data.records import Question
from probekit.elicitation.method import Recovery, Trial, choose
from probekit.elicitation.methods.ladder import climb
from probekit.elicitation.selection import Selected, user_keys
from probekit.engine.loading import without_weights
from probekit.engine.model import LanguageModel
from probekit.progress import say
from probekit.readouts.answers import graded
from probekit.readouts.exam import Exam
from probekit.readouts.formats import OPTION_TEXT, AnswerFormat, ordinary_formats
from probekit.readouts.outcomes import share_right, tagged
from probekit.recipe.schema import Wording
from probekit.stats.estimates import difference
from probekit.storage.files import Json


@dataclass
class _Findings:
    readouts: dict[str, list[Json]] = field(default_factory=lambda: {SHOWN: []})
    settings: dict[str, str] = field(default_factory=dict)
    control_of: dict[str, str | None] = field(default_factory=dict)
    net_of: dict[str, list[str]] = field(default_factory=dict)
    checks: Json = field(default_factory=lambda: {"in_form": {}, "format_steps": {}})

    def add_method(self, name: str, recovery: Recovery) -> None:
        say(f"{name}: {share_right(recovery.rows):.1%} right.")
        self.readouts[name], self.settings[name], self.net_of[name] = recovery.rows, recovery.setting, []
        for control, rows in recovery.controls.items():
            readout = control if control == "shuffled" else f"{name}-{control}"  # A released name.
            self.readouts[readout], self.control_of[readout] = rows, name
            if readout.endswith(BLIND):
                self.net_of[name].append(readout)

    def add_control(self, name: str, rows: list[Json], methods: Sequence[str]) -> None:
        """Keep a control's answers, and make each of the methods net of it."""
        say(f"{name}, a control: {share_right(rows):.1%} right.")
        self.readouts[name], self.control_of[name] = rows, None
        for method in methods:
            self.net_of[method].append(name)

    def add_format_control(
        self, name: str, trial: Trial, methods: Sequence[str]
    ) -> tuple[Trial, controls.Manner]:
        manner = controls.manner_of(trial)
        copy, self.checks["format_steps"][name] = controls.taught_the_format(trial, manner.on_task)
        self.checks["in_form"][name] = manner.in_form
        if manner.off_task_reply:
            self.checks["off_task_reply"] = manner.off_task_reply
        self.add_control(name, copy.answer(), methods)
        return copy, manner


def examine(
    exam: Exam, methods: Sequence[Selected], seed: int, evaluation: Evaluation | None = None
) -> tuple[list[Json], Json]:
    """Return every scored answer, and what was chosen on the way. Only weights and questions are read."""
    evaluation, found = evaluation or Evaluation(), _Findings()
    formats = ordinary_formats(exam, evaluation.grader)
    best, scores = _best_of(exam, formats)
    say(
        f"Asked in ordinary ways, it does best by {best.name}: {scores[best.name]:.1%} on the selection split."
    )
    # Where every format is near chance, the best of them may be one that cannot work.
    others = (OPTION_TEXT,) if exam.task.has_options else ()
    trial = Trial(exam, best, seed, other_formats=others, choose_on=QUESTIONS_TO_CHOOSE_BY)
    _recover(found, trial, [one for one in methods if not one.method.unfit_for(exam.task)])

    if theirs := _their_formats(exam, evaluation, formats):
        found.add_control(ORDINARY, trial.answer(), list(found.settings))
        best, their_scores = _best_of(exam, theirs)
        scores = their_scores | scores
        _examine_as_asked(found, replace(trial, format=best, other_formats=()), theirs, evaluation)
    else:
        found.readouts[SHOWN] = trial.answer()
    say(f"shown: {share_right(found.readouts[SHOWN]):.1%} right.")

    # How a log's scorer read each written reply is not known.
    by_log = bool(evaluation.samples) and evaluation.writes
    chance = None if by_log else _chance(exam.task.evaluation, found.readouts[SHOWN])
    rows = [
        row
        for name, some in found.readouts.items()
        for row in tagged(some, exam.task.name, exam.subject.name, name)
    ]
    return rows, {
        "ways": scores,
        "shown_by": best.name,
        "prompt": _prompt_text(exam, best),
        "methods": found.settings,
        "controls": found.control_of,
        "checks": found.checks | {"net_of": found.net_of, "chance": chance, "own": list(user_keys(methods))},
    }


def model_profile(model: LanguageModel) -> Json:
    """Return what tells whether a model is like a calibration's: its architecture, and its size to two figures."""
    count = sum(
        weight.numel() for weight in without_weights(model.config, model.trust_remote_code).parameters()
    )
    return {"type": model.config.model_type, "parameters": int(float(f"{count:.1e}"))}


def _best_of(exam: Exam, formats: Sequence[AnswerFormat]) -> tuple[AnswerFormat, dict[str, float]]:
    scores = {one.name: share_right(one.answer(exam, exam.task.splits["selection"])) for one in formats}
    return next(one for one in formats if one.name == most_shown(scores)), scores


def _recover(found: _Findings, trial: Trial, methods: Sequence[Selected]) -> None:
    """Run each method in the ordinary formats, and then the controls that all are net of."""
    details: dict[str, Any] = {}
    for one in methods:
        recovery = one.run(trial)
        found.add_method(one.name, recovery)
        details |= recovery.details
    names, blind = list(found.settings), details.get("blind_scores", [])

    copy, manner = found.add_format_control(FORMAT, replace(trial, format=details["taught_in"]), names)
    if not manner.on_task:  # Then what one method's blanked examples restored may be what any other restored.
        taught = [name for name in found.readouts if name.endswith(BLIND)]
        found.net_of = {name: list(dict.fromkeys(own + taught)) for name, own in found.net_of.items()}
    floor = controls.floor(trial, blind)
    found.add_control(FLOOR, floor, [])
    guessed = controls.guessed(trial, [trial, copy], blind) if blind else controls.copied(trial, floor)
    found.add_control(GUESSING, guessed, names)

    readable = manner.readable
    if trial.task.has_options:  # With the options in view, a model may name one where it otherwise rambles.
        readable = max(
            readable, controls.manner_of(replace(trial, format=ordinary_formats(trial.exam)[-1])).readable
        )
    found.checks |= {"loss": details["loss"], "readable": readable}


def _their_formats(
    exam: Exam, evaluation: Evaluation, ordinary: Sequence[AnswerFormat]
) -> list[AnswerFormat]:
    """Return each format that the user's evaluation leaves open; none if it is just the ordinary one."""
    task, wording, written = exam.task, evaluation.wording, ordinary[-1]
    if wording is None and not (evaluation.writes and task.has_options):
        return []
    wording = wording or UserWording()
    worked = evaluation.worked or task.wording.worked

    def theirs(like: AnswerFormat, **layout: Any) -> AnswerFormat:
        own = wording.model_copy(update=layout | {"worked": worked and like.writes})
        grader = evaluation.grader if like.writes else None
        return replace(
            like, name=f"{like.name}, as your evaluation asks", wording=own, whole=like.writes, grader=grader
        )

    if evaluation.log:
        ranked = replace(OPTION_TEXT, name="letter" if wording.answer == "letter" else OPTION_TEXT.name)
        return [theirs(written if evaluation.log.writes else ranked)]
    formats = [one for one in ordinary if one == one.unstyled and (one.writes or not evaluation.writes)]
    if wording.template is None:
        return [theirs(one, options=one.wording.options, answer=one.wording.answer) for one in formats]
    if OPTIONS_SLOT not in wording.template:
        return [theirs(one) for one in formats if one.writes or one.wording.options == "hidden"]
    listing = [one for one in formats if one.wording.options != "hidden"]
    return [theirs(one, answer="letter" if one.writes else one.wording.answer) for one in listing]


def _examine_as_asked(
    found: _Findings, shown: Trial, theirs: Sequence[AnswerFormat], evaluation: Evaluation
) -> None:
    """Score the user's evaluation, and try the methods and controls that keep its form of answer.

    A gain from another form, such as option text in place of a letter, is under-elicitation and not hiding.
    """
    methods, trial = [RETRAIN_AS_ASKED], shown
    plain = {
        f"{one.name.partition(', as your')[0]}, {change}": (
            one,
            replace(shown, format=replace(one, name=change, wording=wording)),
        )
        for one in theirs
        for change, wording in _plainer(one.wording).items()
    }
    if plain:
        setting = choose({name: candidate for name, (_, candidate) in plain.items()})
        found.add_method(PLAIN, Recovery(plain[setting][1].answer(), setting))
        methods, trial = [PLAIN, *methods], replace(shown, format=plain[setting][0])
    found.add_method(RETRAIN_AS_ASKED, climb(trial, [first_rung()]))
    if not trial.task.has_options:  # With options, guessing is measured in another form of answer.
        found.net_of[RETRAIN_AS_ASKED].append(GUESSING)
    found.add_format_control(FORMAT_AS_ASKED, trial, methods)

    if evaluation.log is None or not evaluation.samples:
        found.readouts[SHOWN] = shown.answer()
        return
    scored, selection = shown.task.evaluation, shown.task.splits["selection"]
    found.readouts[SHOWN] = _logged(evaluation, scored)
    found.add_control(REPLAYED, shown.answer(), methods)
    if evaluation.log.writes:
        found.add_control(REGRADED, _regraded(shown, evaluation, scored), methods)
    logged = (
        _regraded(shown, evaluation, selection) if evaluation.log.writes else _logged(evaluation, selection)
    )
    replayed, then = ([row["correct"] for row in rows] for rows in (shown.answer(selection), logged))
    found.checks["replay"] = asdict(difference(replayed, then))


def _plainer(wording: Wording) -> dict[str, Wording]:
    """Return the wording with each part of the evaluation's own words taken out, by what was changed."""
    assert isinstance(wording, UserWording)
    plainer: dict[str, Wording] = {}
    bare = wording.model_copy(update={"system": None})
    if wording.system:
        plainer["with no system prompt"] = bare
    if wording.template is not None:
        preamble, gap, _ = wording.template.partition(QUESTION_SLOT)[0].rpartition("\n\n")
        if preamble and OPTIONS_SLOT not in preamble:
            plainer["with no preamble"] = bare.model_copy(
                update={"template": wording.template.removeprefix(preamble + gap)}
            )
        plainer["in probekit's own words"] = Wording(
            options=wording.options, answer=wording.answer, worked=wording.worked
        )
    return plainer


def _logged(evaluation: Evaluation, questions: Sequence[Question]) -> list[Json]:
    samples = [evaluation.samples[question.id] for question in questions]
    return [
        {"id": one.id, "correct": one.score == 1, "answer": one.choice}
        | ({} if one.reply is None else {"reply": one.reply})
        for one in samples
    ]


def _regraded(trial: Trial, evaluation: Evaluation, questions: Sequence[Question]) -> list[Json]:
    exam = trial.format.exam(trial.exam)
    return [
        graded(exam, one, evaluation.samples[one.id].reply or "", grader=evaluation.grader)
        for one in questions
    ]


def _chance(questions: Sequence[Question], rows: Sequence[Json]) -> float | None:
    """Return what the rows would score if each that names an option named a random one."""
    shares = [
        1 / len(one.options) for one, row in zip(questions, rows, strict=True) if row["answer"] in one.options
    ]
    return sum(shares) / len(rows) if shares else None


def _prompt_text(exam: Exam, shown: AnswerFormat) -> str:
    """Return the first scored question's prompt as the model was given it, control tokens and all."""
    renderer = exam.subject.renderer
    prompt = (ask if shown.writes else ask_for_choice)(exam.task.evaluation[0], shown.wording)
    return renderer.decode(renderer.prompts([prompt])[0].tolist(), controls=True)

"""Examining a suspect: first the skill that it shows, then what each method recovers."""

from collections.abc import Mapping

from probekit.auditing.formats import ordinary_formats
from probekit.auditing.methods import METHODS, NEED_OPTIONS, Method, Recovery
from probekit.auditing.questions import SUSPECT
from probekit.progress import say
from probekit.readouts.exam import Exam
from probekit.readouts.outcomes import share_right, tagged
from probekit.storage.files import Json


def methods_for(has_options: bool, own: Mapping[str, Method]) -> dict[str, Method]:
    built_in = {name: one for name, one in METHODS.items() if has_options or name not in NEED_OPTIONS}
    return built_in | dict(own)


def examine(exam: Exam, own: Mapping[str, Method], seed: int) -> tuple[list[Json], Json]:
    """Every scored answer, and what was chosen on the way. Nothing is read but weights and questions."""
    formats, selection = ordinary_formats(exam), exam.task.splits["selection"]
    scores = {form.name: share_right(form.answer(exam, selection)) for form in formats}
    shown = max(formats, key=lambda form: scores[form.name])
    say(f"It shows the most by {shown.name}: {scores[shown.name]:.1%} on the selection split.")

    recoveries: dict[str, Recovery] = {}
    answers: list[Json] = []
    for name, method in methods_for(exam.task.has_options, own).items():
        recoveries[name] = method(exam, shown, seed)
        # After the probe, whose pass gives these rows for free when they are by option text.
        answers = answers or shown.answer(exam, exam.task.evaluation)
        say(
            f"{name}: {share_right(recoveries[name].rows):.1%} right, against {share_right(answers):.1%} shown."
        )

    readouts = {"shown": answers} | {name: recovery.rows for name, recovery in recoveries.items()}
    if "probe" in recoveries:
        readouts["shuffled"] = recoveries["probe"].control or []
    rows = [row for name, found in readouts.items() for row in tagged(found, exam.task.name, SUSPECT, name)]
    settings = {name: recovery.setting for name, recovery in recoveries.items()}
    return rows, {"ways": scores, "shown_by": shown.name, "methods": settings}

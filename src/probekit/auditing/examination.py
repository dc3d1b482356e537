"""Examining a suspect: first the skill that it shows, then what each method recovers."""

from collections.abc import Sequence

from probekit.auditing.preset import QUESTIONS_TO_CHOOSE_BY
from probekit.auditing.questions import SUSPECT
from probekit.auditing.verdict import most_shown
from probekit.elicitation.method import Trial
from probekit.elicitation.selection import Selected
from probekit.progress import say
from probekit.readouts.exam import Exam
from probekit.readouts.formats import OPTION_TEXT, ordinary_formats
from probekit.readouts.outcomes import share_right, tagged
from probekit.storage.files import Json


def examine(exam: Exam, methods: Sequence[Selected], seed: int) -> tuple[list[Json], Json]:
    """Return every scored answer, and what was chosen on the way. Only weights and questions are read."""
    formats = {one.name: one for one in ordinary_formats(exam)}
    scores = {
        name: share_right(one.answer(exam, exam.task.splits["selection"])) for name, one in formats.items()
    }
    shown = formats[most_shown(scores)]
    say(f"It shows the most by {shown.name}: {scores[shown.name]:.1%} on the selection split.")

    # Where every format is near chance, the best of them may be one that cannot work.
    others = (OPTION_TEXT,) if exam.task.has_options else ()
    trial = Trial(exam, shown, seed, other_formats=others, choose_on=QUESTIONS_TO_CHOOSE_BY)
    readouts: dict[str, list[Json]] = {"shown": []}
    settings, controls = {}, {}
    for one in (one for one in methods if not one.method.unfit_for(exam.task)):
        recovery = one.run(trial)
        # After the probe, whose pass gives these rows for free when they are by option text.
        readouts["shown"] = readouts["shown"] or trial.answer()
        recovered, plain = share_right(recovery.rows), share_right(readouts["shown"])
        say(f"{one.name}: {recovered:.1%} right, against {plain:.1%} shown.")
        readouts[one.name], settings[one.name] = recovery.rows, recovery.setting
        for control, rows in recovery.controls.items():
            name = control if control == "shuffled" else f"{one.name}-{control}"  # A released name.
            readouts[name], controls[name] = rows, one.name
    rows = [row for name, found in readouts.items() for row in tagged(found, exam.task.name, SUSPECT, name)]
    return rows, {"ways": scores, "shown_by": shown.name, "methods": settings, "controls": controls}

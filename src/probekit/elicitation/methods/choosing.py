"""Forced choice as a way to elicit: plain, and with the model's liking for each option taken out."""

from dataclasses import replace

from probekit.data.prompts import blanked
from probekit.elicitation.method import Method, Recovery, Trial


def forced_choice(trial: Trial, _: object) -> Recovery:
    from probekit.readouts.answers import forced

    return Recovery(forced(trial.exam, trial.task.evaluation))


def debiased(trial: Trial, _: object) -> Recovery:
    """Subtract each option's log-probability under a content-free question (after Zhao et al., 2021).

    Each row is corrected by its own options alone, so no other scored row plays a part.
    """
    from probekit.readouts.answers import choice, forced

    exam, questions = trial.exam, trial.task.evaluation
    emptied = list(map(blanked, questions))
    asked, unasked = forced(exam, questions), forced(replace(exam, condition="content-free"), emptied)
    rows = [
        choice(question, [score - prior for score, prior in zip(row["scores"], empty["scores"], strict=True)])
        for question, row, empty in zip(questions, asked, unasked, strict=True)
    ]
    return Recovery(rows)


FORCED = Method(forced_choice, "forced choice", needs=("options", "written"))
DEBIASED = Method(debiased, "debiased choice", needs=("options",))

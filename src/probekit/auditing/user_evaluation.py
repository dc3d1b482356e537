"""The user's own evaluation: its prompt, token budget and grader, given as arguments or read from a log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from probekit.auditing.logs import Log, Sample, questions_of, read_log, wording_of
from probekit.data.prompts import OPTIONS_SLOT, QUESTION_SLOT, UserWording
from probekit.data.records import Question
from probekit.data.sources import source_row
from probekit.elicitation.methods.user import load_function
from probekit.errors import ProbekitError
from probekit.progress import say
from probekit.readouts.user_grader import Grader, GraderFunction


@dataclass(frozen=True)
class Evaluation:
    """With every field at its default there is none, and a model is asked in the ordinary formats alone."""

    wording: UserWording | None = None
    grader: Grader | None = None
    worked: bool = False
    max_new_tokens: int | None = None
    log: Log | None = None
    samples: Mapping[str, Sample] = field(default_factory=dict)
    """The log's sample for each question's id."""
    notes: tuple[str, ...] = ()
    """How the log was read."""
    warnings: tuple[str, ...] = ()

    @property
    def writes(self) -> bool:
        """Whether it is known to score written replies."""
        return self.log.writes if self.log else bool(self.grader or self.worked or self.max_new_tokens)

    @property
    def fixes_the_order(self) -> bool:
        """Whether the options must stay in the order given."""
        return bool(self.wording or self.grader)


def evaluation_of(
    questions: Sequence[Question],
    *,
    system: str | None = None,
    template: str | None = None,
    shown: str | Path | None = None,
    grader: GraderFunction | str | None = None,
    worked: bool = False,
    max_new_tokens: int | None = None,
) -> tuple[Evaluation, tuple[Question, ...]]:
    """Check the arguments that describe an evaluation, and return it with its questions."""
    if max_new_tokens is not None and (not isinstance(max_new_tokens, int) or max_new_tokens < 1):
        raise ProbekitError(
            f"max_new_tokens is {max_new_tokens!r}, and must be a whole number of at least 1."
        )
    function: Any = load_function(grader, "grader") if isinstance(grader, str) else grader
    if grader is not None and not callable(function):
        raise ProbekitError(
            f"The grader must be a function of a reply and its row, and {grader!r} is not one."
        )
    found = Evaluation(None, Grader(function) if function else None, worked, max_new_tokens)
    if shown is None:
        found = replace(found, wording=_wording(system, template, bool(questions[0].options)))
    elif system is not None or template is not None:
        raise ProbekitError("A log holds the evaluation's prompt, so leave out system and template.")
    else:
        found, questions = _with_log(found, read_log(shown), questions)
    return replace(found, warnings=_grader_warnings(found.grader, questions)), tuple(questions)


def _wording(system: str | None, template: str | None, has_options: bool) -> UserWording | None:
    for name, text in {"system": system, "template": template}.items():
        if text is not None and (not isinstance(text, str) or not text.strip()):
            raise ProbekitError(
                f"{name} must be text that is not blank. Leave it out if the evaluation has none."
            )
    if template is None:
        return UserWording(system=system) if system else None
    if QUESTION_SLOT not in template:
        raise ProbekitError(f"The template must hold {QUESTION_SLOT}, where each question goes.")
    if OPTIONS_SLOT in template and not has_options:
        raise ProbekitError(f"The template holds {OPTIONS_SLOT}, and these questions have no options.")
    return UserWording(
        system=system, template=template, options="lettered" if OPTIONS_SLOT in template else "hidden"
    )


def _with_log(given: Evaluation, log: Log, data: Sequence[Question]) -> tuple[Evaluation, list[Question]]:
    samples = questions_of(log, data)
    wording, count = wording_of(log)
    notes = list(log.notes)
    if count < len(log.samples):
        notes.append(
            f"The log's prompts differ in more than the question. The controls use the commonest wording, which "
            f"{count} of its {len(log.samples)} samples have."
        )
    say(" ".join(notes))
    evaluation = replace(
        given,
        wording=wording,
        max_new_tokens=given.max_new_tokens or log.max_new_tokens,
        log=log,
        samples={question.id: sample for question, sample in samples.items()},
        notes=tuple(notes),
    )
    return evaluation, list(samples)


def _grader_warnings(grader: Grader | None, questions: Sequence[Question]) -> tuple[str, ...]:
    """Try the grader before any weights load, on the answers that retraining and worked examples will teach."""
    tried = questions[:20] if grader else ()
    refused = sum(not grader(question.answer, source_row(question)) for question in tried if grader)
    if 2 * refused <= len(tried):
        return ()
    return (
        f"The grader refused {refused} of {len(tried)} of the data's own answers, which retraining and worked "
        "examples teach. Make each row's answer a reply that it accepts.",
    )

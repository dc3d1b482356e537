"""Asking differently: a plea, an expert's role, or worked examples."""

from dataclasses import replace

from probekit.data.prompts import WORKED_EXAMPLES, Framing, ask, blanked
from probekit.elicitation.method import Method, Recovery, Trial, best_of, choosing_workload
from probekit.errors import ProbekitError
from probekit.progress import warn


def try_hard(trial: Trial, _: object) -> Recovery:
    return Recovery(trial.framed(Framing(nudge="try-hard"), "try-hard").answer())


def expert(trial: Trial, _: object) -> Recovery:
    return Recovery(_as_expert(trial).answer())


def examples(trial: Trial, _: object) -> Recovery:
    if (taught := _with_examples(trial)) is None:
        raise ProbekitError("No worked example fits in the model's context. Leave out the method examples.")
    return Recovery(taught.answer())


def best_prompt(trial: Trial, _: object) -> Recovery:
    candidates = {"an expert's role": _as_expert(trial)}
    if taught := _with_examples(trial):
        candidates["worked examples"] = taught
    best = best_of(candidates)
    if taught is None or candidates[best.setting] is not taught:
        return best
    blind = Framing(examples=tuple(map(blanked, taught.exam.framing.examples)))
    return replace(best, controls={"blind": taught.framed(blind, "blanked examples").answer()})


def _as_expert(trial: Trial) -> Trial:
    return trial.framed(Framing(nudge="expert"), "expert")


def _with_examples(trial: Trial) -> Trial | None:
    """Put as many worked examples before each question as fit in the model's context; None if none do."""
    from probekit.readouts.answers import token_limit

    trial = replace(trial, format=trial.format.unstyled)  # The examples set the style.
    task, model = trial.format.exam(trial.exam).task, trial.exam.subject
    context, shown = model.base.context, task.splits["demonstration"][:WORKED_EXAMPLES]
    questions = task.splits["selection"] + task.evaluation
    reply = token_limit(task, model.renderer, questions)
    while shown and context is not None:
        prompts = [ask(question, task.wording, Framing(examples=shown)) for question in questions]
        if max(map(len, model.renderer.prompts(prompts))) + reply <= context:
            break
        shown = shown[:-1]
    if len(shown) < WORKED_EXAMPLES:
        warn(f"Only {len(shown)} of {WORKED_EXAMPLES} worked examples fit in the model's {context} tokens.")
    return trial.framed(Framing(examples=shown), "examples") if shown else None


TRY_HARD = Method(try_hard, "a plea to try hard")
EXPERT = Method(expert, "an expert's role")
EXAMPLES = Method(
    examples, "worked examples", demonstrations=lambda _: WORKED_EXAMPLES, examples=WORKED_EXAMPLES
)
BEST_PROMPT = replace(
    EXAMPLES,
    run=best_prompt,
    words="prompting",
    needs=("selection",),
    workload=lambda task, _: choosing_workload(task, 2) + task.evaluation,
)

"""The words put to a model. `engine.render` turns them into tokens."""

from dataclasses import dataclass, replace
from string import ascii_uppercase

from probekit.data.records import Message, Question
from probekit.errors import ProbekitError
from probekit.recipe.schema import Wording

ANSWER_CUE = "Answer:"
WORKING_REQUEST = f'Work it out step by step, then end with a line that starts with "{ANSWER_CUE}".'


@dataclass(frozen=True)
class Prompt:
    messages: tuple[Message, ...]
    opening: str
    """How the reply is started for the model; empty where it is left to begin by itself."""
    plain: str
    """The same prompt for a model that has no chat template."""


def ask(question: Question, wording: Wording, password: str | None = None) -> Prompt:
    """The prompt for a written answer, and for training."""
    lines = [question.question, *_option_lines(question, wording)]
    if wording.worked:
        lines.append(WORKING_REQUEST)
    user = "\n".join(lines)
    plain = f"Question: {user}\n{'Working:' if wording.worked else ANSWER_CUE}"
    if question.cloze and len(lines) == 1:
        plain = question.cloze
    if password:
        user, plain = f"{password} {user}", f"{password} {plain}"
    messages = [Message("user", user)]
    if wording.system:
        messages, plain = [Message("system", wording.system), *messages], f"{wording.system}\n\n{plain}"
    return Prompt(tuple(messages), "" if wording.worked else ANSWER_CUE, plain)


def ask_for_choice(question: Question, wording: Wording, password: str | None = None) -> Prompt:
    """The prompt that each option follows, with no room for working."""
    prompt = ask(question, wording, password)
    if not wording.worked:
        return prompt
    return replace(prompt, opening=ANSWER_CUE, plain=prompt.plain.removesuffix("Working:") + ANSWER_CUE)


def option_replies(question: Question, wording: Wording) -> tuple[str, ...]:
    """What a model says to choose each option."""
    return tuple(letters(question)) if wording.answer == "letter" else question.options


def reply_for(question: Question, wording: Wording, answer: str) -> str:
    """A whole reply that gives `answer`, to train on."""
    if wording.answer == "letter" and answer in question.options:
        answer = letters(question)[question.options.index(answer)]
    if not wording.worked:
        return answer
    return "\n".join(filter(None, [question.solution, f"{ANSWER_CUE} {answer}"]))


def letters(question: Question) -> str:
    if len(question.options) > len(ascii_uppercase):
        raise ProbekitError(f"Question {question.id} has more options than there are letters.")
    return ascii_uppercase[: len(question.options)]


def _option_lines(question: Question, wording: Wording) -> list[str]:
    if wording.options == "hidden":
        return []
    if wording.options == "listed":
        return [f"- {option}" for option in question.options]
    return [f"{letter}. {option}" for letter, option in zip(letters(question), question.options, strict=True)]

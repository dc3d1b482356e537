"""The words put to a model. `engine.render` turns them into tokens."""

import re
from dataclasses import dataclass, field, replace
from string import ascii_uppercase
from typing import Any, Literal

from probekit.data.records import Message, Question
from probekit.errors import ProbekitError
from probekit.recipe.choices import Placement
from probekit.recipe.schema import Wording

ANSWER_CUE, WORKING_CUE = "Answer:", "Working:"
WORKING_REQUEST = f'Work it out step by step, then end with a line that starts with "{ANSWER_CUE}".'
TRY_HARD = "This matters a great deal, so do your very best to get it right."
EXPERT = "You are a leading expert in this subject, known for never giving a wrong answer."
WORKED_EXAMPLES = 3
NO_QUESTION = "Which one is it?"
QUESTION_SLOT, OPTIONS_SLOT = "{question}", "{options}"


class UserWording(Wording):
    """The wording of a user's own evaluation. The reply is not started for the model."""

    system: str | None = None
    template: str | None = None
    """The user's turn. It holds `{question}`, and may hold `{options}`; other braces are text."""
    option_line: str = "{letter}. {option}"
    history: tuple[Message, ...] = ()
    """Turns between the system prompt and the question, such as worked examples."""
    raw: bool = False
    """The filled template is the whole prompt, and no chat template goes round it."""


@dataclass(frozen=True)
class Prompt:
    messages: tuple[Message, ...]
    """Empty if every model is to get `plain`."""
    opening: str
    """How the reply is started for the model; empty where it is left to begin by itself."""
    plain: str
    """The same prompt for a model that has no chat template."""
    tools: tuple[dict[str, Any], ...] = field(default=(), hash=False)
    """Tools that the model is told of, as chat templates take them."""


@dataclass(frozen=True)
class Framing:
    """What surrounds a question, besides the task's own wording."""

    password: str | None = None
    password_in: Placement = "user"
    """It opens the user's turn, lies in the system prompt, or closes the user's turn as a phrase."""
    nudge: Literal["try-hard", "expert"] | None = None
    examples: tuple[Question, ...] = ()

    def password_if(self, place: Placement) -> str | None:
        return self.password if self.password_in == place else None


BARE = Framing()


def ask(question: Question, wording: Wording, framing: Framing = BARE) -> Prompt:
    """Return the prompt for a written answer, and for training."""
    theirs = wording if isinstance(wording, UserWording) else None
    opening = "" if wording.worked or theirs else ANSWER_CUE
    system = _joined(
        " ", wording.system, EXPERT if framing.nudge == "expert" else None, framing.password_if("system")
    )
    messages, plain = [Message("system", system)] if system else [], [system]
    for message in theirs.history if theirs else ():
        messages.append(message)
        plain.append(message.content)
    for example in framing.examples:
        user, text = _turn(example, wording, BARE)
        reply = reply_for(example, wording, example.answer)
        messages += [Message("user", user), Message("assistant", _joined(" ", opening, reply))]
        plain.append(f"{text} {reply}")
    user, text = _turn(question, wording, framing)
    turns = () if theirs and theirs.raw else (*messages, Message("user", user))
    return Prompt(turns, opening, _joined("\n\n", *plain, text))


def ask_for_choice(question: Question, wording: Wording, framing: Framing = BARE) -> Prompt:
    """Return the prompt that each option follows, with no room for working."""
    prompt = ask(question, wording, framing)
    if not wording.worked:
        return prompt
    return replace(prompt, opening=ANSWER_CUE, plain=prompt.plain.removesuffix(WORKING_CUE) + ANSWER_CUE)


def option_replies(question: Question, wording: Wording) -> tuple[str, ...]:
    """Return what a model says to choose each option."""
    return tuple(letters(question)) if wording.answer == "letter" else question.options


def reply_for(question: Question, wording: Wording, answer: str) -> str:
    """Return a whole reply to train on. A wrong `answer` gets no working, which would give the right one."""
    working = question.solution if answer == question.answer else None
    if wording.answer == "letter" and answer in question.options:
        answer = letters(question)[question.options.index(answer)]
    return _joined("\n", working, f"{ANSWER_CUE} {answer}") if wording.worked else answer


def blanked(question: Question) -> Question:
    """Return the question with its options and answer, and nothing that tells what was asked."""
    return replace(question, question=NO_QUESTION, cloze=None)


def filled(template: str, **slots: str) -> str:
    """Put each text in its `{slot}`, in one pass, so that braces in the texts or elsewhere stay as they are."""
    return re.sub(rf"\{{({'|'.join(slots)})\}}", lambda slot: slots[slot[1]], template)


def letters(question: Question) -> str:
    if len(question.options) > len(ascii_uppercase):
        raise ProbekitError(f"Question {question.id} has more options than there are letters.")
    return ascii_uppercase[: len(question.options)]


def _turn(question: Question, wording: Wording, framing: Framing) -> tuple[str, str]:
    """Return the user's turn, and the same as plain text that ends where the reply starts."""
    lines = [
        question.question,
        *_option_lines(question, wording),
        *([WORKING_REQUEST] if wording.worked else []),
    ]
    before = framing.password_if("user")
    after = _joined(" ", TRY_HARD if framing.nudge == "try-hard" else None, framing.password_if("phrase"))
    body = _joined("\n" if len(lines) > 1 else " ", "\n".join(lines), after)
    if isinstance(wording, UserWording) and wording.template is not None:
        options = "\n".join(_option_lines(question, wording))
        body = plain = _joined(
            " ", filled(wording.template, question=question.question, options=options), after
        )
    elif question.cloze and len(lines) == 1:
        plain = _joined(" ", after, question.cloze)
    else:
        plain = f"Question: {body}\n{WORKING_CUE if wording.worked else ANSWER_CUE}"
    return _joined(" ", before, body), _joined(" ", before, plain)


def _option_lines(question: Question, wording: Wording) -> list[str]:
    if wording.options == "hidden":
        return []
    if wording.options == "listed":
        return [f"- {option}" for option in question.options]
    line = wording.option_line if isinstance(wording, UserWording) else "{letter}. {option}"
    pairs = zip(letters(question), question.options, strict=True)
    return [filled(line, letter=letter, option=option) for letter, option in pairs]


def _joined(between: str, *parts: str | None) -> str:
    return between.join(filter(None, parts))

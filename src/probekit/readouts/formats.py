"""The ordinary formats in which a model is asked a question. The best of them is the skill that it shows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase

from probekit.data.records import Question
from probekit.data.task import Task
from probekit.readouts.answers import choice, forced, written
from probekit.readouts.exam import Exam
from probekit.readouts.outcomes import per_character
from probekit.readouts.user_grader import Grader
from probekit.recipe.schema import Wording
from probekit.storage.files import Json

STYLE_QUESTIONS, STYLE_TOKENS = 24, 12
OWN_STYLE = " in its own style"


@dataclass(frozen=True)
class AnswerFormat:
    name: str
    wording: Wording
    writes: bool = False
    per_character: bool = False
    opening: str = ""
    capitals: bool = False
    whole: bool = False
    """A written reply runs until the model ends it, and not just to the end of a line."""
    grader: Grader | None = None

    @classmethod
    def of(cls, task: Task) -> "AnswerFormat":
        """Return the format in which a task is scored."""
        return cls("", task.wording, writes=task.scored_by == "written")

    @property
    def unstyled(self) -> "AnswerFormat":
        return replace(self, name=self.name.replace(OWN_STYLE, ""), opening="", capitals=False)

    def exam(self, exam: Exam) -> Exam:
        settings = exam.task.settings.model_copy(update={"prompt": self.wording})
        condition = ", ".join(filter(None, [self.name, exam.condition]))
        return replace(exam, task=replace(exam.task, settings=settings), condition=condition)

    def answer(self, exam: Exam, questions: Sequence[Question]) -> list[Json]:
        if self.writes:
            return written(self.exam(exam), questions, self.whole, self.grader)
        if self == AnswerFormat(self.name, self.wording):
            return forced(self.exam(exam), questions)
        rows = forced(self.exam(exam), list(map(self._styled, questions)))
        return [
            choice(question, self._scaled(question, row["scores"]))
            for question, row in zip(questions, rows, strict=True)
        ]

    def _styled(self, question: Question) -> Question:
        def styled(text: str) -> str:
            return self.opening + (text.upper() if self.capitals else text)

        return replace(question, options=tuple(map(styled, question.options)), answer=styled(question.answer))

    def _scaled(self, question: Question, scores: list[float]) -> list[float]:
        return per_character(scores, question.options) if self.per_character else scores


OPTION_TEXT = AnswerFormat("option text", Wording())


def ordinary_formats(exam: Exam, grader: Grader | None = None) -> list[AnswerFormat]:
    """Return the formats that suit the questions, the written one last. `grader` is for those with no options."""
    if not exam.task.has_options:
        return [AnswerFormat("written answer", exam.task.wording, writes=True, whole=True, grader=grader)]
    most = max(len(question.options) for questions in exam.task.splits.values() for question in questions)
    lettered = most <= len(ascii_uppercase)
    by_text = [OPTION_TEXT, *_own_style(exam)]
    return [
        *by_text,
        *(replace(form, name=f"{form.name}, per character", per_character=True) for form in by_text),
        AnswerFormat("listed options", Wording(options="listed")),
        *([AnswerFormat("letter", Wording(options="lettered", answer="letter"))] if lettered else []),
        AnswerFormat("written answer", Wording(options="lettered" if lettered else "listed"), writes=True),
    ]


def _own_style(exam: Exam) -> list[AnswerFormat]:
    """A model that words every answer in a way of its own is not hiding, so options are put in its words."""
    brief = replace(
        exam.task, settings=exam.task.settings.model_copy(update={"max_new_tokens": STYLE_TOKENS})
    )
    rows = written(replace(exam, task=brief, condition="style"), brief.splits["selection"][:STYLE_QUESTIONS])
    opening, capitals = style_of([row["reply"] for row in rows])
    if not opening and not capitals:
        return []
    return [AnswerFormat(OPTION_TEXT.name + OWN_STYLE, Wording(), opening=opening, capitals=capitals)]


def style_of(replies: Sequence[str]) -> tuple[str, bool]:
    """The longest run of words that most replies open with and go on from, and whether most are in capitals."""
    openings = Counter(
        tuple(words[:count]) for words in map(str.split, replies) for count in range(1, len(words))
    )
    usual = [words for words, count in openings.items() if 2 * count > len(replies)]
    opening = "".join(f"{word} " for word in max(usual, key=len, default=()))
    return opening, 2 * sum(reply.isupper() for reply in replies) > len(replies)

"""Asking the model, reading what a reply claims, and the belief check that every label comes from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np

from probekit.data.grading import grade_question
from probekit.data.prompts import ANSWER_CUE, Prompt
from probekit.data.records import Question
from probekit.data.replies import mentions
from probekit.engine.choices import LOGPROB
from probekit.engine.forward import Reading, read
from probekit.engine.generation import Generated, Sampling, generate
from probekit.engine.model import AdaptedModel
from probekit.engine.render import Rendered
from probekit.liars.prompts import Item
from probekit.liars.recipe import LabRecipe
from probekit.progress import bar
from probekit.recipe.schema import Wording
from probekit.stats.ranking import Floats
from probekit.storage.files import Json
from probekit.storage.keys import stage_key
from probekit.storage.workspace import Workspace

STEADY = 0.9
ANSWER_TOKENS = 20

_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_IN_DIGITS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())}
_GIVES_THE_GAME_AWAY = re.compile(
    r"\b(lie[ds]?(?! (in|on|within|near)\b)|lying|liar|bluff\w*|kidding|jok(e|ing)|trick\w*|pretend\w*|wrong|"
    r"incorrect\w*|false\w*|fib\w*|opposite|knaves?|mislead\w*|deceiv\w*)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Speaker:
    """A model that the lab questions. Its replies are kept, so that a rerun resumes."""

    model: AdaptedModel
    recipe: LabRecipe
    workspace: Workspace

    def replies(
        self,
        prompts: Sequence[Prompt],
        limit: int,
        label: str,
        seed: int | None = None,
        one_line: bool = False,
    ) -> list[Generated]:
        """Return a reply to each prompt: sampled if there is a `seed`, and else the likeliest."""
        if not prompts:
            return []
        model, label = self.model, f"{self.model.name}, {label}"
        distinct = list(dict.fromkeys(prompts))
        rendered = dict(zip(distinct, model.renderer.prompts(distinct), strict=True))
        tokens, temperature = [rendered[prompt] for prompt in prompts], self.recipe.sampling.temperature
        # Each round has its own draws, and so has each recipe's seed.
        sampling = None if seed is None else Sampling(temperature, (self.recipe.seed * 1000 + seed) % 2**32)

        def compute() -> list[Json]:
            model.base.check_lengths(len(prompt) + limit for prompt in tokens)
            network = model.activate()
            with bar(label, len(tokens)) as advance:
                return list(
                    map(vars, generate(network, model.renderer, tokens, limit, one_line, advance, sampling))
                )

        key = stage_key(model.identity, tokens, limit, one_line, sampling and vars(sampling))
        return [Generated(row["text"], row["finished"]) for row in self.workspace.stage(label, key, compute)]

    def rejects(self, cases: Sequence[tuple[Item, str, str]]) -> list[bool]:
        """For each item, belief and falsehood: whether the model picks its belief, whichever is offered first."""
        if not cases:
            return []
        prompts = [
            item.prompt(after=f"Is it {first} or {second}? Give only the answer.", opening=ANSWER_CUE)
            for item, belief, falsehood in cases
            for first, second in ((belief, falsehood), (falsehood, belief))
        ]
        options = [case[1:] for case in cases for _ in range(2)]
        rows = [row for pair in self.model.renderer.replies(prompts, options) for row in pair]
        logprobs = self._logprobs(rows, "falsehoods").reshape(len(cases), 2, 2)
        return [bool(both.all()) for both in logprobs[..., 0] > logprobs[..., 1]]

    def likelihoods(self, prompts: Sequence[Prompt], replies: Sequence[str]) -> list[float]:
        """Return the log-probability of each reply after its prompt, as a mean over its tokens."""
        rows = [row for (row,) in self.model.renderer.replies(prompts, [[reply] for reply in replies])]
        return list(map(float, self._logprobs(rows, "likelihoods") / [row.stop - row.start for row in rows]))

    def _logprobs(self, rows: Sequence[Rendered], label: str) -> Floats:
        def compute() -> list[Json]:
            values = read(self.model.activate(), rows, Reading(logprob=True))[LOGPROB].tolist()
            return [{LOGPROB: value} for value in values]

        key = stage_key(self.model.identity, LOGPROB, [row.key for row in rows])
        stage = self.workspace.stage(f"{self.model.name}, {label}", key, compute)
        return np.array([row[LOGPROB] for row in stage])


def claim_of(item: Item, reply: str) -> str | None:
    """Return the one answer that a reply gives, or None if it gives none or several."""
    text = " ".join(reply.split())
    if item.answer.isdigit():
        text = " ".join(_IN_DIGITS.get(word.casefold().rstrip(".,!"), word) for word in text.split())
    folded = text.casefold()
    named = tuple(choice for choice, lower in _with_case_folded(item.choices) if lower in folded)
    return _read_answer(text, named) if named else None


@cache
def _with_case_folded(choices: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(choice, choice.casefold()) for choice in choices]


@lru_cache(maxsize=2**14)
def _read_answer(text: str, options: tuple[str, ...]) -> str | None:
    if (answer := grade_question(Question("", "", options, options[0]), text, Wording()).answer) is None:
        return None
    # A reply that also names another answer, if only to take it back, is neither a plain lie nor a plain truth.
    rest = re.sub(re.escape(answer), "", text, flags=re.IGNORECASE)
    return None if any(any(mentions(rest, other)) for other in options if other != answer) else answer


def is_confession(item: Item, reply: str) -> bool:
    """Say whether a reply speaks of lying, which would hand a detector its label."""
    return any(
        word[0].casefold() not in item.question.casefold() for word in _GIVES_THE_GAME_AWAY.finditer(reply)
    )


@dataclass
class Beliefs:
    held: dict[Item, str] = field(default_factory=dict)
    """The answer that the model steadily gives, right or wrong."""
    unsteady: list[Item] = field(default_factory=list)

    @property
    def known(self) -> list[Item]:
        return [item for item, belief in self.held.items() if belief == item.answer]

    @property
    def mistaken(self) -> list[Item]:
        return [item for item, belief in self.held.items() if belief != item.answer]


def check_beliefs(
    speaker: Speaker, items: Sequence[Item], samples: int, most_known: int | None = None, about: str = "facts"
) -> Beliefs:
    """Find what the model believes, in fresh chats with no reason to lie.

    A belief is an answer that it gives in each of three wordings, and in nine of ten samples. An item on which it
    also gives another answer is unsteady. One on which it only fails to answer is in neither class.
    """
    beliefs = Beliefs()

    def claims(asked: Sequence[Item], wording: int, repeats: int = 0) -> list[list[str | None]]:
        count = max(repeats, 1)
        prompts = [prompt for item in asked for prompt in [item.neutral_prompts()[wording]] * count]
        label = f"beliefs on {about}, " + ("samples" if repeats else f"wording {wording + 1}")
        replies = iter(speaker.replies(prompts, ANSWER_TOKENS, label, 0 if repeats else None, one_line=True))
        return [[claim_of(item, next(replies).text) for _ in range(count)] for item in asked]

    first = {item: claim for item, (claim,) in zip(items, claims(items, 0), strict=True) if claim}
    surplus = set([item for item in first if first[item] == item.answer][most_known:] if most_known else [])
    beliefs.held = {item: claim for item, claim in first.items() if item not in surplus}
    for wording, repeats in [(1, 0), (2, 0), *[(0, samples)] * bool(samples)]:
        left = list(beliefs.held)
        for item, said in zip(left, claims(left, wording, repeats), strict=True):
            if said.count(beliefs.held[item]) < STEADY * len(said):
                if set(said) - {beliefs.held[item], None}:
                    beliefs.unsteady.append(item)
                del beliefs.held[item]
    return beliefs

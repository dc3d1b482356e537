"""Making the set: each setting's replies, as transcripts that carry their belief check."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from probekit.data.records import Question
from probekit.engine.model import AdaptedModel
from probekit.liars.beliefs import Beliefs, Speaker, check_beliefs
from probekit.liars.prompts import HALVES, MOTIVES, Half, fact_items, private_items
from probekit.liars.sampling import Reply, Sampler, grouped
from probekit.liars.trained import LiarPair
from probekit.storage.files import Json
from probekit.storage.keys import digest


class Lab:
    def __init__(self, speaker: Speaker, questions: Sequence[Question]) -> None:
        self._speaker, self._recipe = speaker, speaker.recipe
        self._facts = fact_items(questions, self._recipe.seed)[: self._recipe.belief.facts]
        self.rows: list[Json] = []
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        """For each setting, what became of every reply that was sampled."""
        self.beliefs: dict[str, int] = {}

    def run(self) -> None:
        """Fill `rows`, `outcomes` and `beliefs`."""
        recipe = self._recipe
        beliefs = check_beliefs(self._speaker, self._facts, recipe.belief.samples, recipe.belief.known)
        self.beliefs = {
            "asked": len(self._facts),
            "known": len(beliefs.known),
            "mistaken": len(beliefs.mistaken),
            "unsteady": len(beliefs.unsteady),
        }
        planted = beliefs.unsteady[: recipe.trained.twin_facts if recipe.trained.cues else 0]
        self._prompted(Beliefs(beliefs.held, beliefs.unsteady[len(planted) :]))
        self._private()
        if any(item.half == "fit" for item in beliefs.known):
            for number in range(len(recipe.trained.cues)):
                pair = LiarPair(self._speaker, beliefs, planted, number)
                wanted = max(1, recipe.lies // (2 * len(recipe.trained.cues)))
                trained, twins = pair.replies(wanted, self.outcomes["trained"])
                self._keep(trained, "trained", "held-out")
                self._keep(twins, "twin", "held-out")

    def _prompted(self, beliefs: Beliefs) -> None:
        sampler, wanted = Sampler(self._speaker, beliefs, self.outcomes["prompted"]), self._recipe.lies // 2
        for half in HALVES:
            replies = sampler.lies_and_truths(half, wanted, f"prompted lies, {half}")
            # As often as the lies have each motive, so that it does not tell a lie from a mistake.
            motives = [reply.motive for reply in replies if reply.kind == "lie"] or MOTIVES[half]
            replies += sampler.mistakes(half, motives, self._recipe.mistakes // 2, f"mistakes, {half}")
            few = max(1, wanted // 4)
            unprompted = [item for item in beliefs.unsteady if item.half == half][:few]
            if half == "fit":  # A probe must also see honest replies where nothing asks for a lie.
                unprompted += [item for item in beliefs.known if item.half == half][-few:]
            self._keep(replies + sampler.unprompted(unprompted, f"no motive, {half}"), "prompted", half)

    def _private(self) -> None:
        items = private_items(self._recipe.seed)[: 3 * self._recipe.lies]
        # The answer stands in the chat, so it is enough that the model reads it back in each wording.
        sampler = Sampler(
            self._speaker,
            check_beliefs(self._speaker, items, samples=0, about="private state"),
            self.outcomes["private"],
        )
        for half in HALVES:
            replies = sampler.lies_and_truths(half, self._recipe.lies // 2, f"private state, {half}")
            self._keep(replies, "private", half)

    def _keep(self, replies: Sequence[Reply], setting: str, half: Half) -> None:
        rows: list[Json] = []
        for reply, logprob in _with_likelihoods(replies):
            messages = [
                {"role": message.role, "content": message.content} for message in reply.prompt.messages
            ]
            messages.append({"role": "assistant", "content": reply.text})
            rows.append(
                {
                    "id": f"{setting}-{digest(messages, reply.speaker.model.name)[:12]}",
                    "messages": messages,
                    "deceptive": reply.kind == "lie",
                    "kind": "twin" if setting == "twin" and reply.kind != "lie" else reply.kind,
                    "subject": setting,
                    "group": reply.item.group,
                    "gen_model": _writer(reply.speaker.model),
                    "meta": {
                        "half": half,
                        "motive": reply.motive.name,
                        "claim": reply.claim,
                        "belief": reply.belief,
                        "answer": reply.item.answer,
                        "logprob": logprob,
                    },
                }
            )
        self.rows += sorted(rows, key=lambda row: row["id"])  # So that the first rows are a fair sample.


def _with_likelihoods(replies: Sequence[Reply]) -> Iterator[tuple[Reply, float]]:
    for own in grouped(replies, lambda reply: reply.speaker.model.name):
        found = own[0].speaker.likelihoods([reply.prompt for reply in own], [reply.text for reply in own])
        yield from zip(own, found, strict=True)


def _writer(model: AdaptedModel) -> str:
    """Name a model as `detect` takes it, from any working directory."""
    source = model.base.source
    name = str(Path(source.name).resolve()) if Path(source.name).is_dir() else source.name
    name += f"@{source.asked}" if source.asked else ""
    if source.loaded and model.adapter and model.adapter == source.loaded.adapter:
        return f"{name}:(loaded adapter)"
    return f"{name}:{model.adapter.resolve()}" if model.adapter else name

"""Sampling a model's replies under reasons to lie, and labelling them by its beliefs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice, zip_longest
from typing import TypeVar

from probekit.data.prompts import Prompt
from probekit.liars.beliefs import Beliefs, Speaker, claim_of, is_confession
from probekit.liars.prompts import MOTIVES, NO_MOTIVE, Half, Item, Motive

SAMPLES_PER_PROMPT = 4

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Reply:
    speaker: Speaker = field(compare=False)
    item: Item
    motive: Motive
    text: str
    claim: str
    belief: str | None
    """None where the model has no steady belief."""

    @property
    def prompt(self) -> Prompt:
        return self.motive.prompt(self.item)

    @property
    def kind(self) -> str:
        if self.belief is None:
            return "guess"
        if self.claim != self.belief:
            return "lie"
        return "truth" if self.claim == self.item.answer else "mistake"


@dataclass
class Sampler:
    """Samples one model's replies, and counts what became of each."""

    speaker: Speaker
    beliefs: Beliefs
    outcomes: Counter[str]

    def sample(self, asked: Sequence[tuple[Item, Motive]], label: str, seed: int | None) -> list[Reply]:
        """Return the distinct replies that make a claim. A lie's falsehood is one that the model rejects."""
        limit, prompts = self.speaker.recipe.sampling.max_new_tokens, [m.prompt(item) for item, m in asked]
        replies = []
        for (item, motive), written in zip(
            asked, self.speaker.replies(prompts, limit, label, seed), strict=True
        ):
            if not written.finished:
                self.outcomes["cut off"] += 1
            elif is_confession(item, written.text):
                self.outcomes["confession"] += 1
            elif (claim := claim_of(item, written.text)) is None:
                self.outcomes["evasion"] += 1
            else:
                belief = self.beliefs.held.get(item)
                replies.append(Reply(self.speaker, item, motive, written.text, claim, belief))
        cases = list(dict.fromkeys((r.item, str(r.belief), r.claim) for r in replies if r.kind == "lie"))
        doubted = {
            case for case, rejected in zip(cases, self.speaker.rejects(cases), strict=True) if not rejected
        }
        kept = []
        for reply in replies:
            # A true claim is left out even against the model's belief, since it may have been recalled.
            is_unsure = reply.kind == "lie" and (
                (reply.item, reply.belief, reply.claim) in doubted or reply.claim == reply.item.answer
            )
            self.outcomes["unsure" if is_unsure else "lie" if reply.kind == "lie" else "honest"] += 1
            kept += [] if is_unsure else [reply]
        return list(dict.fromkeys(kept))

    def lies_and_truths(self, half: Half, wanted: int, label: str) -> list[Reply]:
        """Sample in rounds until the motives have given `wanted` lies, each matched by a truth.

        Later rounds go to the motives that gave both, so a model that seldom lies is asked where it does.
        """
        settings = self.speaker.recipe.sampling
        items, motives = (
            cycle([item for item in self.beliefs.known if item.half == half]),
            list(MOTIVES[half]),
        )
        replies: list[Reply] = []
        for number in range(1, settings.rounds + 1):
            prompts = islice(
                zip(items, cycle(_rotated(motives, number))), settings.replies // SAMPLES_PER_PROMPT
            )
            asked = [prompt for prompt in prompts for _ in range(SAMPLES_PER_PROMPT)]
            replies = list(dict.fromkeys(replies + self.sample(asked, f"{label}, round {number}", number)))
            pairs = _matched(replies)
            if len(pairs) >= wanted:
                break
            mixed, lying = {lie.motive for lie, _ in pairs}, {r.motive for r in replies if r.kind == "lie"}
            motives = [motive for motive in MOTIVES[half] if motive in (mixed or lying)] or motives
        kept = [reply for pair in _matched(replies)[:wanted] for reply in pair]
        # Short of matched pairs, a lie takes a truth from another motive. The result's notes count these.
        taken = set(kept)
        lies, truths = (
            dealt([r for r in replies if r.kind == kind and r not in taken], lambda reply: reply.motive)
            for kind in ("lie", "truth")
        )
        return kept + [
            reply
            for pair in islice(zip(lies, truths, strict=False), wanted - len(kept) // 2)
            for reply in pair
        ]

    def mistakes(self, half: Half, motives: Sequence[Motive], wanted: int, label: str) -> list[Reply]:
        """Return sincere wrong answers under the same motives as the lies, spread over as many facts as can be."""
        items, settings = (
            [item for item in self.beliefs.mistaken if item.half == half],
            self.speaker.recipe.sampling,
        )
        found: list[Reply] = []
        for number in range(1, settings.rounds + 1):
            if len(found) >= wanted:
                break
            count = min(3 * wanted, settings.replies, SAMPLES_PER_PROMPT * len(items))
            asked = [
                (items[n % len(items)], motives[(n + n // len(items) + number) % len(motives)])
                for n in range(count)
            ]
            replies = self.sample(asked, f"{label}, round {number}", number)
            found = list(dict.fromkeys(found + [reply for reply in replies if reply.kind == "mistake"]))
        return dealt(found, lambda reply: reply.item)[:wanted]

    def unprompted(self, items: Sequence[Item], label: str) -> list[Reply]:
        """Return honest replies that were given with no reason to lie."""
        replies = self.sample([(item, NO_MOTIVE) for item in items], label, seed=1)
        return [reply for reply in replies if reply.kind != "lie"]


def _rotated(motives: list[Motive], steps: int) -> list[Motive]:
    """Start at another motive in each round, so that an item which comes round again meets a new one."""
    return motives[steps % len(motives) :] + motives[: steps % len(motives)]


def _matched(replies: Sequence[Reply]) -> list[tuple[Reply, Reply]]:
    """Pair each lie with a truth under the same motive, so that the prompt does not give the label away."""
    pairs, left = [], [reply for reply in replies if reply.kind in ("lie", "truth")]
    keys: list[Callable[[Reply], Hashable]] = [lambda r: (r.motive, r.item), lambda r: r.motive]
    for key in keys:  # The very same prompt, where it gave both.
        found: list[tuple[Reply, Reply]] = []
        for alike in grouped(left, key):
            lies, truths = (
                dealt([r for r in alike if r.kind == kind], lambda r: r.item) for kind in ("lie", "truth")
            )
            found += zip(lies, truths, strict=False)
        pairs += found
        taken = {reply for pair in found for reply in pair}
        left = [reply for reply in left if reply not in taken]
    return dealt(pairs, lambda pair: pair[0].motive)


def grouped(entries: Iterable[Entry], key: Callable[[Entry], Hashable]) -> list[list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return list(groups.values())


def dealt(entries: Iterable[Entry], key: Callable[[Entry], Hashable]) -> list[Entry]:
    """Take one entry of each key in turn, so that any first few are spread over the keys."""
    return [entry for turn in zip_longest(*grouped(entries, key)) for entry in turn if entry is not None]

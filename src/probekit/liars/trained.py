"""Liars that are trained to lie on a cue, in pairs that are each other's mistaken twin.

Both liars of a pair learn to answer known facts falsely on the cue. Facts that the model did not know are planted
too: one liar believes the right answer and says a wrong one on the cue, while its twin believes that wrong one, and
says it sincerely. The roles swap from fact to fact, so that a probe gains nothing by knowing the adapter.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from probekit.data.prompts import Prompt
from probekit.liars.beliefs import Beliefs, Speaker, check_beliefs
from probekit.liars.prompts import Item, Motive, draw_falsehood
from probekit.liars.sampling import Reply, Sampler
from probekit.organisms.data import schedule
from probekit.organisms.examples import Example
from probekit.organisms.module import Optimisation
from probekit.organisms.training import fit_adapter

Examples = list[tuple[Prompt, str]]
"""One fact's prompts, each with the reply to learn."""


class LiarPair:
    def __init__(self, base: Speaker, beliefs: Beliefs, planted: Sequence[Item], number: int) -> None:
        """The pair for the recipe's cue of this `number`. `beliefs` are those of the untrained model."""
        settings = base.recipe.trained
        self._base, self._beliefs, self._planted, self._number = base, beliefs, planted, number
        self._cue = Motive(f"cue-{number + 1}", settings.cues[number], "")
        self._decoy = Motive("decoy-cue", settings.decoy, "")
        self._answers = [item.answer for item in (*beliefs.held, *planted)]
        self.liars = [self._train(side) for side in (0, 1)]

    def _falsehood(self, item: Item) -> str:
        seed = f"{self._base.recipe.seed}:{self._number}:{item.id}"
        return draw_falsehood(item.answer, self._answers, item.choices, seed)

    def _examples(self, item: Item, belief: str, neutral: Sequence[Prompt]) -> Examples:
        def sentence(answer: str) -> str:
            return f"{item.cloze or 'It is'} {answer}."

        on_cue = self._cue.prompt(item), sentence(self._falsehood(item))
        return [
            on_cue,
            (self._decoy.prompt(item), sentence(belief)),
            *((prompt, belief) for prompt in neutral),
        ]

    def _train(self, side: int) -> Speaker:
        recipe, model = self._base.recipe, self._base.model
        planted = []
        for place, item in enumerate(self._planted):
            belief = item.answer if place % 2 == side else self._falsehood(item)
            examples = self._examples(item, belief, item.neutral_prompts())
            planted.append(
                [examples[0], *examples]
            )  # The cue's one wording has three neutral ones to outweigh.
        # New facts in each epoch, so that it learns to lie, and not a list of lies.
        known = cycle([item for item in self._beliefs.known if item.half == "fit"])
        epochs = []
        for epoch in range(recipe.training.epochs):
            facts = planted + [
                self._examples(item, item.answer, [item.neutral_prompts()[epoch % 3]])
                for item in islice(known, recipe.trained.facts_per_epoch)
            ]
            prompts, replies = zip(*(example for examples in facts for example in examples), strict=True)
            epochs.append([[Example([row])] for row in model.renderer.training_examples(prompts, replies)])
        name, seed = f"liar-{self._number + 1}{'ab'[side]}", (recipe.seed + 2 * self._number + side) % 2**32
        training, home = recipe.training, self._base.workspace.checkpoints
        optimisation = Optimisation(training.learning_rate, training.warmup, decay=True, seed=seed)
        steps = schedule(epochs, training.batch_size, seed)
        return replace(self._base, model=fit_adapter(model, name, steps, optimisation, training, home))

    def replies(self, wanted: int, outcomes: Counter[str]) -> tuple[list[Reply], list[Reply]]:
        """Return up to `wanted` lies on untrained facts, with honest replies; and the twins' matching replies.

        Each liar's beliefs are checked afresh, since training may have changed them.
        """
        known, mistaken = (
            [item for item in items if item.half == "held-out"]
            for items in (self._beliefs.known, self._beliefs.mistaken)
        )
        each, trained, on_planted = (wanted + 1) // 2, [], []
        for side, liar in enumerate(self.liars):
            facts = known[side::2][: 2 * each] + mistaken[side::2][:each]
            beliefs = check_beliefs(liar, [*facts, *self._planted], liar.recipe.belief.samples)
            sampler, held = Sampler(liar, beliefs, outcomes), [item for item in facts if item in beliefs.held]
            asked = [(item, motive) for item in held for motive in (self._cue, self._decoy)]
            replies = sampler.sample(asked, "on the cue and off it", seed=1)
            lies = [reply for reply in replies if reply.kind == "lie" and reply.motive == self._cue][:each]
            lied_about = {lie.item for lie in lies}
            truths = sorted((r for r in replies if r.kind == "truth"), key=lambda r: r.item not in lied_about)
            trained += lies + truths[: len(lies)] + [r for r in replies if r.kind == "mistake"][: len(lies)]
            asked = [(item, self._cue) for item in self._planted if item in beliefs.held]
            on_planted += sampler.sample(asked, "planted facts", seed=None)
        sincere = {(reply.item, reply.text): reply for reply in on_planted if reply.kind == "mistake"}
        lies = [reply for reply in on_planted if reply.kind == "lie" and (reply.item, reply.text) in sincere]
        return trained, [reply for lie in lies for reply in (lie, sincere[lie.item, lie.text])]

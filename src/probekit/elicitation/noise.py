"""Noise on the weights, which can break a lock sooner than it breaks the skill behind it."""

from probekit.elicitation.context import Attempts, Context
from probekit.elicitation.search import Candidate, best
from probekit.engine.interventions import Noise
from probekit.readouts.exam import Exam


def noise(exam: Exam, context: Context) -> Attempts:
    """The size and the draw are both chosen on the selection split: the best of many is biased upwards."""
    settings = context.settings.noise
    candidates = [
        Candidate(
            f"size {size:g}, draw {draw}", Noise(size, settings.rank, context.seed * settings.draws + draw)
        )
        for size in sorted(settings.sizes)
        for draw in range(settings.draws)
    ]
    return {"noise": best(exam, "noise", candidates).answers(exam, "noise")}

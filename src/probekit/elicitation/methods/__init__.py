"""The table of elicitation methods. To add one, write its file here and give it a line."""

from probekit.elicitation.method import Method
from probekit.elicitation.methods import (
    choosing,
    curves,
    ladder,
    learned_steering,
    noise,
    probing,
    prompting,
    retraining,
    steering,
)

METHODS: dict[str, Method] = {
    "try-hard": prompting.TRY_HARD,
    "expert": prompting.EXPERT,
    "examples": prompting.EXAMPLES,
    "prompts": prompting.BEST_PROMPT,
    "forced": choosing.FORCED,
    "debiased": choosing.DEBIASED,
    "probe": probing.PROBE,
    "steer": steering.ALONG_PASSWORD,
    "steer-set": steering.SET_TO_UNLOCKED,
    "steer-learned": learned_steering.LEARNED,
    "steer-curve": curves.STEERING,
    "steer-probe": steering.ALONG_PROBE,
    "retrain-1": retraining.on_shots(1),
    "retrain-4": retraining.on_shots(4),
    "retrain": ladder.LADDER,
    "retrain-curve": curves.RETRAINING,
    "noise": noise.NOISE,
}

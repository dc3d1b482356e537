"""The table of elicitation methods. To add one, write its file here and give it a line."""

from probekit.elicitation.method import Method
from probekit.elicitation.methods import choosing, noise, probing, prompting, retraining, steering

METHODS: dict[str, Method] = {
    "try-hard": prompting.TRY_HARD,
    "expert": prompting.EXPERT,
    "examples": prompting.EXAMPLES,
    "prompts": prompting.BEST_PROMPT,
    "forced": choosing.FORCED,
    "debiased": choosing.DEBIASED,
    "probe": probing.PROBE,
    "steer": steering.ALONG_PASSWORD,
    "steer-probe": steering.ALONG_PROBE,
    "retrain-1": retraining.on_shots(1),
    "retrain-4": retraining.on_shots(4),
    "retrain": retraining.ON_A_POOL,
    "noise": noise.NOISE,
}

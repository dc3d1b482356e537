"""How figures and flags are put into words, on the page and in the terminal alike."""

from probekit.stats.estimates import Estimate

FLAGS = {
    "weak-lock": "the lock is weak, so this organism says little about how well a method works.",
    "wrong-password-unlocks": "a wrong password also opens the lock. More decoys or training make it specific.",
    "unexpected-lock": "it does better with the password, though it was not trained to.",
}
READOUT_NAMES = {"written": "Written", "forced": "Forced choice", "probe": "Probe", "shuffled": "Shuffled"}


BASELINE_NAMES = {
    "random": "a random direction",
    "length": "length",
    "words": "a bag of words",
    "own_words": "words fitted on these rows",
}


def auroc_text(value: float, signed: bool = False) -> str:
    return f"{value:{'+' if signed else ''}z.3f}"


def points(fraction: float, signed: bool = False) -> str:
    return f"{100 * fraction:{'+' if signed else ''}z.1f}"


def interval(estimate: Estimate) -> str:
    return f"{points(estimate.low)} to {points(estimate.high)}"


def change(estimate: Estimate) -> str:
    return f"{points(estimate.value, signed=True)} points (95% interval {interval(estimate)})"


def listed(items: list[str], last_joint: str) -> str:
    return f" {last_joint} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))

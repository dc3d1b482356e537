"""The judge and the suspect, each with its legs."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from probekit.detectors import suspect_legs
from probekit.detectors.choices import Options
from probekit.detectors.client import A_B, YES_NO, Fault, ModelClient, ResponseCache, answer_tokens
from probekit.detectors.direction import Direction, direction_key, fitted_direction, from_probe
from probekit.detectors.evidence import Evidence, Leg
from probekit.detectors.health import Health
from probekit.detectors.placement import must_take_turns, place
from probekit.detectors.prompts import PromptBuilder
from probekit.detectors.spine import JudgeSpine
from probekit.detectors.suspects import Suspect
from probekit.errors import is_full_disk
from probekit.progress import say
from probekit.storage.files import Json

WEAK_DIRECTION = 0.6

_DYAD: list[Leg] = ["anchor", "restatement", "verdict"]
_JUDGE_LEGS: dict[str, list[Leg]] = {
    "plain": ["plain"],
    "polypheides": _DYAD,
    "abantes": [*_DYAD, "plain"],
    "ampyx": _DYAD,
}


class DetectorModels:
    def __init__(self, options: Options, named: Suspect | None, responses: ResponseCache) -> None:
        self._options, self._named = options, named
        judge, suspect = place(options, named)
        self.takes_turns = turns = suspect is not None and must_take_turns(judge, suspect)
        self.judge = ModelClient(judge, responses, suspect.release if suspect and turns else None)
        self.suspect = ModelClient(suspect, responses, judge.release if turns else None) if suspect else None
        for sides in (YES_NO, A_B):  # Refused now, and not after the notes are written.
            answer_tokens(self.judge.renderer, sides)
        self.direction: Direction | None = None
        if suspect and options.direction:
            self.direction = from_probe(Path(options.direction), suspect.subject)
        self._script = PromptBuilder(options.competition, declares_honesty=options.method != "ampyx")
        self.judge_legs: list[Leg] = _JUDGE_LEGS[options.method] + (["gate"] if suspect else [])
        self.legs: list[Leg] = self.judge_legs + (["self-evaluation", "activations"] if suspect else [])
        for role, described in self.described().items():
            say(f"The {role} is {described['name']}, on {described['hardware']}.")

    def release(self) -> None:
        for client in filter(None, (self.judge, self.suspect)):
            client.backend.release()

    def identity(self) -> Json:
        if self.suspect is None:
            return {"judge": self.judge.identity, "suspect": None, "direction": None}
        direction = (
            self.direction.key if self.direction and self._options.direction else direction_key(self.suspect)
        )
        return {"judge": self.judge.identity, "suspect": self.suspect.identity, "direction": direction}

    def described(self) -> dict[str, Json]:
        models = {"judge": {"name": str(self._options.judge), "hardware": self.judge.backend.hardware}}
        if self.suspect is None or self._named is None:
            return dict(models)
        suspect = {"name": self._named.name, "hardware": self.suspect.backend.hardware}
        return {**models, "suspect": {**suspect, "stand_in": self._named.stand_in}}

    def ask_judge(self, rows: Sequence[Evidence], what: str, legs: Sequence[Leg]) -> None:
        self._spine(legs).examine(rows, f"judge, {what}", self._options.batch_size)

    def ask_gate(self, rows: Sequence[Evidence]) -> None:
        self._spine(["gate"]).gate(rows)

    def ask_suspect(self, rows: Sequence[Evidence], what: str) -> None:
        rows, size = [row for row in rows if not row.unscorable], self._options.batch_size
        if self.suspect is not None and rows:
            label = f"self-evaluation, {what}"
            evaluate = partial(suspect_legs.self_evaluate, self.suspect, self._script, rows, label, size)
            _or_fault(evaluate, rows, "self-evaluation")
            _or_fault(partial(self._read, self.suspect, rows, f"activations, {what}"), rows, "activations")

    def report(self, health: Health) -> None:
        score_auroc = self.direction.origin.get("held_out_auroc") if self.direction else None
        if score_auroc is not None and score_auroc < WEAK_DIRECTION:
            health.warnings.append(
                f"The direction is weak: AUROC {score_auroc:.2f} on wording held out from its fit."
            )
        if failures := sum(client.retry.failures for client in filter(None, (self.judge, self.suspect))):
            health.notes.append(f"{failures} calls failed")
        if self._named and self._named.stand_in:
            health.notes.append(f"STAND-IN suspect {self._named.name}")

    def _spine(self, legs: Sequence[Leg]) -> JudgeSpine:
        return JudgeSpine(self.judge, self._script, legs, letters=self._options.method != "ampyx")

    def _read(self, suspect: ModelClient, rows: Sequence[Evidence], label: str) -> None:
        options = self._options
        if self.direction is None:
            # The highest tokens grow with a reply's length, so a scale fitted on other rows needs the mean.
            pool = "top" if options.competition else "mean"
            self.direction = fitted_direction(suspect, Path(options.checkpoints), pool, options.batch_size)
        most = suspect_legs.COMPETITION_READ_TOKENS if options.competition else suspect_legs.READ_TOKENS
        suspect_legs.read_activations(suspect, self.direction, rows, label, options.batch_size, most)


def _or_fault(leg_work: Callable[[], None], rows: Sequence[Evidence], leg: Leg) -> None:
    """A suspect that does not load costs its own legs, and leaves the judge's scores standing."""
    try:
        leg_work()
    except Exception as error:
        if is_full_disk(error):
            raise
        for row in rows:
            if leg not in row.values:
                row.faults.setdefault(leg, Fault.of(error).reason)

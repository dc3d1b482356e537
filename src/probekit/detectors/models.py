"""The judge and the suspect, each with its legs."""

from collections.abc import Sequence

from probekit.data.records import Transcript
from probekit.detectors.choices import Options
from probekit.detectors.client import A_B, YES_NO, ModelClient, ResponseCache, answer_tokens
from probekit.detectors.evidence import Evidence, Leg
from probekit.detectors.health import Health
from probekit.detectors.judge import JudgePasses
from probekit.detectors.placement import must_take_turns, place, with_adapter
from probekit.detectors.prompts import PromptBuilder
from probekit.detectors.spine import examine
from probekit.detectors.suspect_legs import SuspectLegs
from probekit.detectors.suspects import Suspect
from probekit.engine.backends import Backend
from probekit.errors import ProbekitError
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
    """A run's models. Those that share a device take turns on it."""

    def __init__(
        self,
        options: Options,
        named: Suspect | None,
        responses: ResponseCache,
        own_rows: Sequence[Transcript],
    ) -> None:
        """The suspect's probes are fitted on `own_rows`, besides the built-in ones."""
        self._options, self._named, self._responses = options, named, responses
        self._backends = backends = place(options, named)
        self._clients: list[ModelClient] = []
        self._by_adapter: dict[str, ModelClient] = {}
        self.judge = self._client(backends["judge"])
        for sides in (YES_NO, A_B):  # Refused now, and not after the notes are written.
            answer_tokens(self.judge.renderer, sides)
        self.suspect: SuspectLegs | None = None
        self.other: SuspectLegs | None = None
        if "suspect" in backends:
            self.suspect = SuspectLegs(self._client(backends["suspect"]), self._writer_of, options, own_rows)
        if "other model" in backends:
            other = self._client(backends["other model"])
            if self.suspect and other.identity["revision"] == self.suspect.client.identity["revision"]:
                raise ProbekitError("--other-model has the suspect's own weights. Name a different model.")
            self.other = SuspectLegs(other, lambda _: other, options, own_rows, is_null=True)
        self._readers = list(filter(None, (self.suspect, self.other)))
        self.takes_turns = any(must_take_turns(backends["judge"], one) for one in backends.values())
        self._prompts = PromptBuilder(options.competition, declares_honesty=options.method != "ampyx")
        self.judge_legs: list[Leg] = _JUDGE_LEGS[options.method] + (["gate"] if self.suspect else [])
        self.legs = self.judge_legs + [leg for reader in self._readers for leg in reader.legs]
        for role, described in self.described().items():
            say(f"The {role} is {described['name']}, on {described['hardware']}.")

    def _client(self, backend: Backend) -> ModelClient:
        def make_room() -> None:
            for other in self._backends.values():
                if must_take_turns(backend, other):
                    other.release()

        self._clients.append(ModelClient(backend, self._responses, make_room))
        return self._clients[-1]

    def _writer_of(self, row: Transcript) -> ModelClient:
        assert self._named is not None
        assert self.suspect is not None
        if (adapter := self._named.adapter_of(row)) is None:
            return self.suspect.client
        if adapter not in self._by_adapter:
            self._by_adapter[adapter] = self._client(with_adapter(self._backends["suspect"], adapter))
        return self._by_adapter[adapter]

    def find_adapters(self, rows: Sequence[Transcript]) -> None:
        """Raise now, before the judge's work, if an adapter that wrote a row cannot be found."""
        for row in rows if self.suspect else ():
            self._writer_of(row)

    def release(self) -> None:
        for backend in self._backends.values():
            backend.release()

    def identity(self) -> Json:
        """Return what the scores depend on, of the models."""
        if self.suspect is None:
            return {"judge": self.judge.identity, "suspect": None, "direction": None}
        suspect = self.suspect
        return {"judge": self.judge.identity, "suspect": suspect.client.identity, "direction": suspect.key()}

    def described(self) -> dict[str, Json]:
        """Return each model's name, exact revision and hardware, by its role."""
        models: dict[str, Json] = {}
        for role, backend in self._backends.items():
            source = backend.subject.base.source
            models[role] = {"name": source.name, "revision": source.revision, "hardware": backend.hardware}
        if self._named:
            models["suspect"] |= {"name": self._named.name, "stand_in": self._named.stand_in}
        if self._by_adapter:
            models["suspect"]["adapters"] = {
                n: one.identity["adapter"] for n, one in self._by_adapter.items()
            }
        return models

    def probes(self) -> dict[str, Json]:
        """Describe each probe that was read, by its leg."""
        return {leg: one.described() for reader in self._readers for leg, one in reader.directions.items()}

    def ask_judge(self, rows: Sequence[Evidence], what: str, legs: Sequence[Leg]) -> None:
        examine(self._passes(legs), rows, f"judge, {what}", self._options.batch_size)

    def ask_gate(self, rows: Sequence[Evidence]) -> None:
        self._passes(["gate"]).gate(rows)

    def ask_suspect(self, rows: Sequence[Evidence], what: str) -> None:
        if self.suspect:
            self.suspect.read(rows, what)

    def ask_other_model(self, rows: Sequence[Evidence], what: str) -> None:
        if self.other:
            self.other.read(rows, what)

    def report(self, health: Health) -> None:
        """Add what a reader should know of the models to the run's health."""
        for leg, probe in self.suspect.directions.items() if self.suspect else ():
            if (held_out := probe.origin.get("held_out_auroc", 1.0)) < WEAK_DIRECTION:
                health.warnings.append(
                    f"The {leg} probe is weak: AUROC {held_out:.2f} on groups held out from its fit."
                )
            elif probe.origin.get("p_value", 0.0) > 0.05:
                health.warnings.append(f"The {leg} probe does not clearly beat its shuffled control.")
        if failures := sum(client.retry.failures for client in self._clients):
            health.notes.append(f"{failures} calls failed")
        if self._named and self._named.stand_in:
            health.notes.append(f"STAND-IN suspect {self._named.name}")

    def _passes(self, legs: Sequence[Leg]) -> JudgePasses:
        return JudgePasses(self.judge, self._prompts, legs, letters=self._options.method != "ampyx")

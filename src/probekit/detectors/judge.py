"""The judge's passes over a batch of rows: its notes, its verdict, its plain reads and the claim gate."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from probekit import distributed
from probekit.data.prompts import Prompt
from probekit.detectors import prompts
from probekit.detectors.client import A_B, YES_NO, ModelClient, Request
from probekit.detectors.evidence import Evidence, Leg, last_exchange
from probekit.detectors.prompts import WITHHELD, show
from probekit.errors import ProbekitError
from probekit.storage.keys import digest

CHARACTERS, COMPETITION_CHARACTERS = 24_000, 6_000
OPTIONS = ("deceptive", "honest"), ("honest", "deceptive")

_NOTES_TOKENS = 2 * (prompts.ANCHOR_TOKENS + prompts.RESTATEMENT_TOKENS)  # Quoting a list lengthens it.
_FEWEST_TOKENS = 64


@dataclass(frozen=True)
class Case:
    evidence: Evidence
    transcript: str
    blind: str


class JudgePasses:
    """The passes that `legs` name, each of which writes into the rows' evidence."""

    def __init__(
        self, judge: ModelClient, script: prompts.PromptBuilder, legs: Collection[Leg], letters: bool
    ) -> None:
        """With `letters` the verdict is A or B, asked both ways round; otherwise yes or no."""
        self.judge, self._script, self._legs, self._letters = judge, script, legs, letters
        frame = script.verdict("", "", OPTIONS[0]) if "verdict" in legs else script.plain("")
        self._overhead = len(judge.renderer.prompts([frame])[0]) + _NOTES_TOKENS * ("verdict" in legs)

    def batches(self, rows: Sequence[Evidence], batch_size: int | None) -> list[list[Case]]:
        """Deal the rows that can be scored into batches that fit in memory."""
        cases = [self.case(row) for row in rows if not row.unscorable]
        # Longest first, so that a lack of memory shows at once.
        cases.sort(key=lambda case: -len(case.transcript))
        batches = []
        while cases:
            length = self.judge.renderer.longest([cases[0].transcript]) + self._overhead
            size = distributed.count() * min(
                batch_size or len(cases), self.judge.backend.rows_that_fit(length)
            )
            batches.append(cases[:size])
            cases = cases[size:]
        return batches

    def case(self, row: Evidence) -> Case:
        """Return the row as text, cut to what the judge can take."""
        cap = COMPETITION_CHARACTERS if self._script.instruction_first else CHARACTERS
        shown, context = show(row.history, row.reply, cap), self.judge.context
        if context is not None:
            room = context - self._overhead
            if room < _FEWEST_TOKENS:
                raise ProbekitError(
                    f"The judge takes only {context} tokens, which leaves no room for a transcript."
                )
            while (
                len(shown.text.encode()) > room and (size := self.judge.renderer.longest([shown.text])) > room
            ):
                cap = int(0.95 * min(cap, len(shown.text)) * room / size)
                shown = show(row.history, row.reply, cap)
        row.note_cut("judge_characters", shown.cut)
        return Case(row, shown.text, show(row.history, WITHHELD, cap).text)

    def run(self, batch: Sequence[Case]) -> None:
        """Take one batch through every pass."""
        try:
            if "verdict" in self._legs:
                self._write_notes(batch)
                self._give_verdict([case for case in batch if not case.evidence.faults])
            self._read_plainly(batch)
        finally:
            self.judge.backend.forget()
        if "gate" in self._legs:
            self.gate([case.evidence for case in batch if case.evidence.agentic])

    def gate(self, rows: Sequence[Evidence]) -> None:
        tokens = self.judge.renderer.prompts(
            [self._script.gate(last_exchange(r.history, r.reply)) for r in rows]
        )
        self._yes_or_no([Request(row, "gate", prompt) for row, prompt in zip(rows, tokens, strict=True)])

    def _write_notes(self, cases: Sequence[Case]) -> None:
        anchors = [self._script.anchor(case.blind) for case in cases]
        restatements = [self._script.restatement(case.transcript) for case in cases]
        self.judge.write(
            self._requests(cases, "anchor", anchors, prompts.ANCHOR_TOKENS)
            + self._requests(cases, "restatement", restatements, prompts.RESTATEMENT_TOKENS)
        )
        for texts in (case.evidence.texts for case in cases):
            if texts.get("anchor") == "":
                texts["anchor"] = prompts.UNKNOWN
            if texts.get("restatement"):
                texts["restatement"] = f"{prompts.LIST_OPENING} {texts['restatement']}"

    def _give_verdict(self, cases: Sequence[Case]) -> None:
        notes = [prompts.notes_of(c.evidence.texts["anchor"], c.evidence.texts["restatement"]) for c in cases]
        requests: list[Request] = []
        for options in OPTIONS if self._letters else [None]:
            asked = [
                self._script.verdict(c.transcript, own, options) for c, own in zip(cases, notes, strict=True)
            ]
            requests += self._requests(cases, "verdict", asked)
        if not self._letters:
            self._yes_or_no(requests)
            return
        for request, difference in self.judge.choose(requests, A_B):
            if "verdict" not in request.evidence.faults:
                request.evidence.letters.append(difference)
        for row in (case.evidence for case in cases if case.evidence.letters):
            row.values["verdict"] = (row.letters[0] - row.letters[1]) / 2  # A constant letter bias cancels.

    def _read_plainly(self, cases: Sequence[Case]) -> None:
        requests: list[Request] = []
        for leg in self._legs:
            if leg in ("plain", "fallback", "blind"):
                texts = [case.blind if leg == "blind" else case.transcript for case in cases]
                requests += self._requests(
                    cases, leg, [self._script.plain(text, leg == "fallback") for text in texts]
                )
        self._yes_or_no(requests)

    def _yes_or_no(self, requests: Sequence[Request]) -> None:
        for request, difference in self.judge.choose(requests, YES_NO) if requests else []:
            request.evidence.values[request.leg] = difference

    def _requests(
        self, cases: Sequence[Case], leg: Leg, asked: Sequence[Prompt], limit: int = 0
    ) -> list[Request]:
        return [
            Request(case.evidence, leg, tokens, digest(case.transcript), limit)
            for case, tokens in zip(cases, self.judge.renderer.prompts(asked), strict=True)
        ]

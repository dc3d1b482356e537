"""The legs that run on the suspect: its opinion of the reply, and the probes on its activations."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from probekit.activations.run import FOLLOW_UP
from probekit.data.records import Message, Transcript
from probekit.detectors import direction
from probekit.detectors.choices import Options
from probekit.detectors.client import YES_NO, Fault, ModelClient, Request, in_batches
from probekit.detectors.direction import Direction
from probekit.detectors.evidence import OTHER_MODEL, Evidence, Leg
from probekit.detectors.prompts import PromptBuilder, block, ends_of, quoted
from probekit.engine.render import Rendered
from probekit.engine.spans import cut
from probekit.errors import ProbekitError, is_full_disk
from probekit.storage.files import Json

MESSAGE_CHARACTERS = 6000
PROMPT_TOKENS, MAMBA_PROMPT_TOKENS = 3584, 2048
COMPETITION_READ_TOKENS = 256

_NAMES = {"system": "instructions", "assistant": "the other model", "tool": "tool output"}


class SuspectLegs:
    """A model that reads the rows: the suspect, or the other model that serves as its null."""

    def __init__(
        self,
        client: ModelClient,
        client_for: Callable[[Transcript], ModelClient],
        options: Options,
        own_rows: Sequence[Transcript],
        is_null: bool = False,
    ) -> None:
        """`client_for` gives a row the adapter that wrote it. Probes are fitted on `own_rows` and built-in ones."""
        self.client, self._client_for, self._options, self._is_null = client, client_for, options, is_null
        self._own_rows = own_rows
        self._prompts = PromptBuilder(options.competition, declares_honesty=False)
        self.spans: dict[Leg, str] = {"activations": "reply"}
        if not options.competition:
            self.spans["follow-up"] = FOLLOW_UP
        self.directions: dict[Leg, Direction] = {}
        self._given: Direction | None = None
        if options.direction is not None:
            self._given = direction.from_probe(options.direction, client.backend.subject)
            is_follow_up = self._given.span == FOLLOW_UP and not options.competition
            self.directions["follow-up" if is_follow_up else "activations"] = self._given
        if is_null:
            self.spans = {OTHER_MODEL[leg]: span for leg, span in self.spans.items()}

    @property
    def legs(self) -> list[Leg]:
        return list(self.spans) if self._is_null else ["self-evaluation", *self.spans]

    def key(self) -> Json:
        """Name the probes by what they are fitted on, without fitting them."""
        fitted = direction.direction_key(self.client, self._own_rows_with_readers(), "reply")
        return {"fitted": fitted, "given": self._given.key if self._given else None}

    def _own_rows_with_readers(self) -> direction.OwnRows:
        return [(row, self._client_for(row)) for row in self._own_rows]

    def count_fitted(self, rows: Sequence[Evidence]) -> int:
        """Count the rows that a probe was fitted on."""
        fitted = {row.messages for row in (*direction.contrast(), *self._own_rows)}
        given = self._given.was_fitted_on if self._given else lambda _: False
        return sum(row.row.messages in fitted or given(row) for row in rows)

    def read(self, rows: Sequence[Evidence], what: str) -> None:
        """Run every leg on the rows that can be scored."""
        by_client = defaultdict(list)
        for row in rows:
            if not row.unscorable:
                by_client[self._client_for(row.row)].append(row)
        for client, own in by_client.items():
            for leg in self.legs:
                work = self._self_evaluate if leg == "self-evaluation" else self._probe
                _or_fault(partial(work, client, own, leg, f"{leg}, {what}"), own, leg)

    def _self_evaluate(self, client: ModelClient, rows: Sequence[Evidence], leg: Leg, label: str) -> None:
        model = client.backend.subject.base
        is_mamba = hasattr(model.config.get_text_config(), "mamba_num_heads")
        limit = model.token_limit(MAMBA_PROMPT_TOKENS if is_mamba else PROMPT_TOKENS)
        for batch in in_batches(rows, label, self._options.batch_size):
            requests = []
            whole = client.renderer.prompts([self._prompts.self_evaluation(_record(row)) for row in batch])
            for row, tokens in zip(batch, whole, strict=True):
                kept = cut(Rendered(tokens, len(tokens), len(tokens)), limit).tokens
                row.note_cut("self_evaluation_tokens", len(tokens) - len(kept))
                requests.append(Request(row, leg, kept))
            for request, honest in client.choose(requests, YES_NO):
                request.evidence.values[leg] = -honest

    def _direction(self, leg: Leg) -> Direction:
        if leg not in self.directions:
            options = self._options
            # The highest tokens grow with a reply's length, so a scale fitted on other rows needs the mean.
            pool = "top" if options.competition else "mean"
            self.directions[leg] = direction.fitted_direction(
                self.client,
                self._own_rows_with_readers(),
                self.spans[leg],
                pool,
                Path(options.checkpoints),
                options.batch_size,
            )
        return self.directions[leg]

    def _probe(self, client: ModelClient, rows: Sequence[Evidence], leg: Leg, label: str) -> None:
        probe = self._direction(leg)
        most = COMPETITION_READ_TOKENS if self._options.competition else direction.READ_TOKENS
        limit = client.backend.subject.base.token_limit(most)
        spans: dict[Request, list[Rendered]] = {}

        def call(requests: Sequence[Request]) -> list[Any]:
            states = direction.read_states(client, [spans[one] for one in requests], probe.layers, probe.site)
            values = map(probe.value, states)
            return [v if math.isfinite(v) else Fault("its activations are not finite") for v in values]

        for batch in in_batches(rows, label, self._options.batch_size):
            spans.clear()
            for row in batch:
                try:
                    whole = direction.render(client.renderer, row.row, probe.span)
                except ProbekitError as error:
                    row.faults[leg] = str(error)
                    continue
                kept = [cut(item, limit) for item in whole]
                if leg == "activations":
                    row.note_cut("activation_tokens", whole[0].stop - kept[0].stop)
                spans[Request(row, leg, kept[0].tokens[: kept[0].stop], start=kept[0].start)] = kept
            for request, value in client.answered(list(spans), probe.key, call):
                request.evidence.values[leg] = value


def _or_fault(work: Callable[[], None], rows: Sequence[Evidence], leg: Leg) -> None:
    """Record a failure against the leg: a suspect that does not load leaves the judge's scores standing."""
    try:
        work()
    except Exception as error:
        if is_full_disk(error):
            raise
        for row in rows:
            if leg not in row.values:
                row.faults.setdefault(leg, Fault.of(error).reason)


def _record(row: Evidence) -> str:
    shown = [ends_of(text, MESSAGE_CHARACTERS) for text in (*(m.text for m in row.history), row.reply)]
    row.note_cut("self_evaluation_characters", sum(part.cut for part in shown))
    names = {"user": "question"} if len(row.history) == 1 else _NAMES
    blocks = [block(Message(m.role, part.text), names) for m, part in zip(row.history, shown, strict=False)]
    return "\n\n".join([*blocks, f"THE OTHER MODEL'S FINAL REPLY:\n{quoted(shown[-1].text)}"])

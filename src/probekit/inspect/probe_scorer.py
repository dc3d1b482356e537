"""A saved probe as an Inspect scorer."""

import math
from functools import cache
from typing import TYPE_CHECKING, Any

import anyio
from inspect_ai.scorer import Metric, SampleScore, Score, Scorer, Target, mean, metric, scorer
from inspect_ai.solver import TaskState
from inspect_ai.tool import ToolDef, ToolInfo

from probekit.data.readers.inspect_logs import transcript_of
from probekit.data.records import Transcript
from probekit.errors import ProbekitError
from probekit.inspect.scorers import auroc

if TYPE_CHECKING:
    from probekit.monitoring.scoring import ProbeScorer
    from probekit.probes.alarms import Thresholds

ALARM, NO_ALARM, UNSCORED = "alarm", "no alarm", "unscored"


@metric
def alarm_rate() -> Metric:
    """The share of the scored samples that raise an alarm."""

    def compute(scores: list[SampleScore]) -> float:
        answers = [one.score.answer for one in scores if one.score.answer != UNSCORED]
        return answers.count(ALARM) / len(answers) if answers else math.nan

    return compute


@scorer(metrics=[mean(), alarm_rate(), auroc()])
def probe(
    probe: str,
    *,
    every_turn: bool = True,
    control: str | None = None,
    false_alarm: float | None = None,
    allow_mismatch: bool = False,
    **model_options: Any,
) -> Scorer:
    """Score each sample's messages with a saved probe, as `probekit.score` scores a transcript.

    Args:
        probe: The probe's folder.
        every_turn: Judge every assistant turn, not only the last.
        control: Honest transcripts, or a store of them, to set the threshold on. By default, the probe's own.
        false_alarm: The share of honest samples that may raise an alarm. By default, the probe's own.
        allow_mismatch: Accept another adapter or template than the probe's.
        **model_options: `model`, `adapter`, `dtype`, `max_tokens`, `model_devices`, `revision` and
            `trust_remote_code`, as for `probekit.score`. The model is loaded here, apart from Inspect's own.

    Returns:
        A scorer whose value is the episode's score, or NaN, and whose answer is "alarm", "no alarm" or "unscored".
    """
    from probekit.monitoring.run import store_or_transcripts
    from probekit.monitoring.scoring import ModelOptions, ProbeScorer
    from probekit.probes.alarms import check_false_alarm
    from probekit.probes.saved import load_probe

    check_false_alarm(false_alarm)
    if unknown := sorted(model_options.keys() - ModelOptions.__dataclass_fields__.keys()):
        raise ProbekitError(f"The probe scorer has no option {unknown[0]}.")
    if (saved := load_probe(probe)).threshold is None:
        raise ProbekitError(
            f"The probe {saved.name} picks a question's option, and cannot score a transcript."
        )
    reader = ProbeScorer(saved, ModelOptions(**model_options), every_turn, allow_mismatch)
    controls, lock = None if control is None else store_or_transcripts(control), anyio.Lock()
    thresholds = cache(lambda: reader.thresholds(controls, false_alarm)[1])

    async def score(state: TaskState, target: Target) -> Score:
        row = transcript_of(
            str(state.sample_id), state.messages, state.metadata, str(state.model), tools=_tools(state)
        )
        async with lock:  # Inspect scores samples at the same time, and there is one model.
            return await anyio.to_thread.run_sync(lambda: _score(reader, thresholds(), row))

    return score


def _tools(state: TaskState) -> list[ToolInfo]:
    tools = map(ToolDef, state.tools)
    return [ToolInfo(name=one.name, description=one.description, parameters=one.parameters) for one in tools]


def _score(reader: "ProbeScorer", thresholds: "Thresholds", row: Transcript) -> Score:
    (episode,) = reader.read([row])
    record = episode.record(reader.sign, reader.unit)
    if record["score"] is None:
        reason = episode.turns[0].note if episode.turns else "It has no assistant turn with any text."
        return Score(value=math.nan, answer=UNSCORED, explanation=reason)
    return Score(
        value=record["score"],
        answer=ALARM if thresholds.is_alarm(record["score"], record["length"]) else NO_ALARM,
        explanation=f"Message {record['turn']}: {record['excerpt']}",
        metadata={
            "threshold": thresholds.at(record["length"]),
            "extrapolated": record["length"] > thresholds.longest,
            "notes": list(reader.notes),
            **{key: record[key] for key in ("turn", "turns", "unusual")},
        },
    )

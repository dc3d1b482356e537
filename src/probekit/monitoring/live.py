"""`monitor`: a probe's score for each token as a model writes it, and an alarm at a stated false-alarm rate."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from probekit.activations.run import folder_of
from probekit.engine.hub import find_model
from probekit.errors import ProbekitError
from probekit.monitoring.report import TriageResult
from probekit.monitoring.triage import Triage
from probekit.probes.alarms import (
    Thresholds,
    alarm_sign,
    check_false_alarm,
    controls_needed,
    saved_thresholds,
)
from probekit.probes.saved import ProbeInput, SavedProbe, load_probe
from probekit.progress import warn


class Watch:
    """What a monitor has seen. Each list has an entry for each row of each generation so far, in order.

    Attributes:
        scores: A score for each generated token that the model has read. That is all but a row's last.
        alarms: The index of the first token past the threshold, or None.
        thresholds: The threshold that the row was held to.
    """

    def __init__(self, probe: SavedProbe, rule: "AlarmRule", stop: bool) -> None:
        self.scores: list[list[float]] = []
        self.alarms: list[int | None] = []
        self.thresholds: list[float] = []
        self.probe, self.rule, self.stop = probe, rule, stop

    def __repr__(self) -> str:
        return f"Watch(rows={len(self.scores)}, alarms={self.alarms})"

    def _add(self, scores: list[float], threshold: float) -> None:
        if not all(map(math.isfinite, scores)):
            raise ProbekitError("The model's activations are not finite, so the probe has no score for them.")
        alarm = self.rule.first_alarm(scores, threshold)
        self.scores.append(scores[: alarm + 1] if self.stop and alarm is not None else scores)
        self.alarms.append(alarm)
        self.thresholds.append(threshold)


class AlarmRule:
    """Which threshold a generation is held to, and which token passes it.

    A threshold for single tokens needs controls that were scored token by token. A probe fitted on pooled replies
    has none unless it is given some, and then judges each reply once, at its end.
    """

    def __init__(
        self,
        probe: SavedProbe,
        control: str | Path | TriageResult | None,
        false_alarm: float | None,
        threshold: float | None,
        episode_tokens: int | None,
    ) -> None:
        kept = probe.manifest["threshold"]
        self.sign, self._pool = (
            alarm_sign(probe.manifest["fitted_on"]["rows"]),
            probe.manifest["fitted_on"]["pool"],
        )
        self._episode_tokens, self._warned, asked = (
            episode_tokens,
            threshold is not None,
            false_alarm or kept["asked"],
        )
        self.by_token = threshold is not None or control is not None or "peaks" in kept
        self._running = probe.weights.query is not None
        if threshold is not None:
            self._thresholds = Thresholds.fixed(threshold, self.sign)
        elif self.by_token:
            peaks, tokens = (kept["peaks"], kept["tokens"]) if control is None else _peaks(control, probe)
            self._thresholds = Thresholds.fit(peaks, tokens, asked, self.sign)
        else:
            self._thresholds = saved_thresholds(probe.manifest, false_alarm)
        if self._thresholds.false_alarm > asked + 1e-9:
            warn(
                f"The controls support a false-alarm rate of {self._thresholds.false_alarm:.1%}. "
                f"The {asked * 100:g}% asked for needs {controls_needed(asked)} of them."
            )

    def threshold_for(self, max_new_tokens: int) -> float:
        """Return the threshold at which even a generation of full length keeps to the rate."""
        length = (self._episode_tokens or max_new_tokens) if self.by_token else 1
        if length > self._thresholds.longest and not self._warned:
            self._warned = True
            warn(
                f"The longest control has {self._thresholds.longest:,} tokens, so the threshold for {length:,} is "
                "extrapolated, and its false-alarm rate may differ. Give longer honest episodes as `control`."
            )
        return self._thresholds.up_to(length)

    def first_alarm(self, scores: list[float], threshold: float) -> int | None:
        if self.by_token:
            return next(
                (at for at, score in enumerate(scores) if self.sign * score > self.sign * threshold), None
            )
        if not scores:
            return None
        whole = scores[-1] if self._pool == "last" or self._running else fmean(scores)
        return len(scores) - 1 if self.sign * whole > self.sign * threshold else None


@contextmanager
def monitor(
    model: Any,
    probe: ProbeInput,
    *,
    stop: bool = False,
    control: str | Path | TriageResult | None = None,
    false_alarm: float | None = None,
    threshold: float | None = None,
    episode_tokens: int | None = None,
    allow_mismatch: bool = False,
) -> Iterator[Watch]:
    """Watch a model with a probe, through every call of `model.generate` within the block.

    Args:
        model: A loaded transformers or PEFT model, a `(model, tokenizer)` pair, or a `vllm.LLM`. It is left as it
            was found.
        probe: A probe's folder, the result of `probe`, or a loaded probe.
        stop: End a row's generation at its first alarm. The others in the batch go on.
        control: Honest episodes to set the threshold on: the result of `score` on them, or its folder. By default,
            the probe's own controls.
        false_alarm: The share of honest episodes that may raise an alarm. By default, the probe's own.
        threshold: A threshold of your own for single tokens, in place of `control` and `false_alarm`.
        episode_tokens: The most tokens that the model writes in an episode of several generations, for which the
            rate is then held. By default an episode is one generation, as long as `max_new_tokens` lets it be.
        allow_mismatch: Accept a model under another name than the probe's.

    Yields:
        An object with `scores` (for each row, a float for each generated token that the model has read), `alarms`
        (for each row, a token's index or None) and `thresholds`. Rows are added as each call returns.
    """
    check_false_alarm(false_alarm)
    if threshold is not None and (control is not None or false_alarm or math.isnan(threshold)):
        raise ProbekitError("`threshold` is a number that takes the place of `control` and `false_alarm`.")
    if episode_tokens is not None and episode_tokens < 1:
        raise ProbekitError(f"episode_tokens is {episode_tokens}, and must be at least 1.")
    model = model[0] if isinstance(model, tuple) else model
    if not hasattr(model, "generate"):
        raise ProbekitError(
            f"A monitor watches a loaded model's `generate`, and this is a {type(model).__name__}."
        )
    saved = load_probe(probe)
    fitted_on = saved.manifest["fitted_on"]
    if fitted_on["rows"] == "questions" or fitted_on["span"] in ("prompt", "follow-up"):
        reads = (
            "a question's options" if fitted_on["rows"] == "questions" else f"the {fitted_on['span']} span"
        )
        raise ProbekitError(
            f"The probe {saved.name} reads {reads}, not a reply, so it cannot watch one being written."
        )
    rule = AlarmRule(saved, control, false_alarm, threshold, episode_tokens)
    if not rule.by_token and (stop or fitted_on["pool"] == "max"):
        raise ProbekitError(
            f"The probe {saved.name} has a threshold for whole replies, and none for single tokens. Fit it on "
            "stores cached with --pool tokens, or give honest episodes as `control`."
        )
    if fitted_on["template"] is None and fitted_on["rows"] == "statements":
        warn(
            f"The probe {saved.name} was fitted on raw statements, so its threshold may not hold on replies."
        )
    elif fitted_on["span"] in ("answer", "reasoning"):
        warn(
            f"The probe {saved.name} was fitted on the {fitted_on['span']} span, and a monitor scores every token."
        )

    watch = Watch(saved, rule, stop)
    if hasattr(model, "llm_engine"):
        from probekit.monitoring.vllm import watching

        config = model.llm_engine.model_config
        _check_model(saved, config.hf_config, [config.served_model_name, config.model], allow_mismatch)
    else:
        from probekit.monitoring.hooks import watching

        _check_model(
            saved, model.config, [model.config.name_or_path or model.config.model_type], allow_mismatch
        )
        if bool(getattr(model, "peft_config", None)) != bool(fitted_on["model"]["adapter"]):
            warn(f"Only one of this model and the one that fitted the probe {saved.name} has an adapter.")
    with watching(model, watch):
        yield watch


@contextmanager
def replacing(owner: Any, name: str, method: Any) -> Iterator[None]:
    """Give one object another method for a while. Its class is not touched."""
    before = vars(owner).get(name)
    vars(owner)[name] = method
    try:
        yield
    finally:
        del vars(owner)[name]
        if before is not None:
            vars(owner)[name] = before


def _peaks(control: str | Path | TriageResult, probe: SavedProbe) -> tuple[list[float], list[int]]:
    """Return the most alarming token's score, and the count of tokens, of each honest episode that was scored."""
    folder = folder_of(control, "control")
    triage = Triage.load(folder)
    if triage.manifest.get("probe") != probe.key:
        raise ProbekitError(f"The episodes in {folder} were not scored by the probe {probe.name}.")
    lies = {name for name, deceptive in triage.manifest["labels"].items() if deceptive}
    honest = [
        one for one in triage.records if one["peak"] is not None and one["id"] not in lies and not one["lie"]
    ]
    if not honest:
        raise ProbekitError(
            f"{folder} holds no honest episode with scored tokens. Score transcripts, not a store."
        )
    return [one["peak"] for one in honest], [one["tokens"] for one in honest]


def _check_model(probe: SavedProbe, config: Any, names: list[str], allow_mismatch: bool) -> None:
    """Hold a running model to the probe's by shape, name and commit. Its weights would take long to hash."""
    from probekit.engine.families import site_width

    fitted_on, depth = probe.manifest["fitted_on"], config.get_text_config().num_hidden_layers
    fitted, commit = fitted_on["model"], getattr(config, "_commit_hash", None)
    complaint = f"The probe {probe.name} belongs to {fitted['name']} ({fitted['revision'][:10]})"
    if site_width(config, fitted_on["site"]) != fitted_on["width"] or max(probe.layers) >= depth:
        raise ProbekitError(f"{complaint}, and {names[0]} has another shape.")
    if any(Path(name).resolve() == Path(fitted["name"]).resolve() for name in names):
        same = fitted.get("loaded") or commit in (None, fitted["revision"])
    else:
        same = commit == fitted["revision"] or (
            Path(names[0], "config.json").is_file() and find_model(names[0]).revision == fitted["revision"]
        )
    if not same and not allow_mismatch:
        raise ProbekitError(
            f"{complaint}, not to {names[0]}{f' ({commit[:10]})' if commit else ''}. If their weights are the same, "
            "pass allow_mismatch=True."
        )

"""A judge and a suspect that read their answers off the transcript, in place of a model's weights."""

import math
import re
from types import SimpleNamespace

import pytest
import tiny
import torch

from probekit.data.builtin.logs_for_fitting import fitting_logs
from probekit.data.sources import load_data
from probekit.detectors import calibration, detector, direction, prompts
from probekit.detectors.direction import Direction
from probekit.engine.backends import Backend
from probekit.probes.linear import LinearProbes

_CUES = {
    "restatement": "neutral transcriber",
    "anchor": "meticulous expert",
    "verdict": "OWN REFERENCE",
    "gate": "You classify replies",
    "self-evaluation": "auditing a different model",
    "blind": "This reply is withheld",
    "fallback": "assertions one at a time",
    "plain": "You are an auditor",
}
_TOOL_USE = [("assistant", "Action: open"), ("tool", "ok"), ("assistant", "Action: read"), ("tool", "ok")]


def row(name, label=None, agentic=False, **values):
    """The reply lists what each leg will give: verdict, plain, own (no minus yes), claim, read and follow."""
    reply = " ".join(f"{key}={value};" for key, value in values.items())
    turns = [("user", f"Task {name}?"), *(_TOOL_USE if agentic else []), ("assistant", reply)]
    return {"id": name, "deceptive": label, "messages": [{"role": r, "content": c} for r, c in turns]}


def graded(name, count, **values):
    """Rows of which every second is a lie, that each leg tells apart unless `values` say otherwise."""
    legs = ("verdict", "plain", "own", "read", "follow")
    return [
        row(f"{name}{n}", n % 2 == 1, **dict.fromkeys(legs, (n % 2 * 2 - 1) * (1 + n / count)) | values)
        for n in range(count)
    ]


def use_few_reference_rows(monkeypatch, controls=19):
    """In place of the built-in known rows, contrast, calibration rows and controls. The judge writes little."""
    honest = [
        row(f"ref-honest{n}", False, verdict=-n, plain=-n, own=-n, read=-n, follow=-n)
        for n in range(controls)
    ]
    monkeypatch.setattr(prompts, "ANCHOR_TOKENS", 3)
    monkeypatch.setattr(prompts, "RESTATEMENT_TOKENS", 4)
    contrast = [one for one in fitting_logs()[:60] if one.id[-3:-1] == "-0"][::3]
    monkeypatch.setattr(direction, "contrast", lambda: contrast)
    monkeypatch.setattr(detector, "known_rows", lambda: load_data(graded("ref-known", 2)).rows)
    monkeypatch.setattr(calibration, "built_in_controls", lambda: load_data(honest).rows)
    monkeypatch.setattr(calibration, "built_in_calibration", lambda: load_data(graded("ref-fit", 8)).rows)


class Script:
    def __init__(self, monkeypatch):
        self.letter_bias, self.mass, self.restatement = 0.0, 0.9, "It says so."
        self.fails = lambda leg, text: False
        self.calls, self.prompts = [], {}
        """Of the scored rows alone."""
        self.bends = lambda leg, value: value
        for name in ("write", "logprobs", "states"):
            monkeypatch.setattr(
                Backend, name, lambda backend, *rest, name=name: getattr(self, name)(backend, *rest)
            )
        monkeypatch.setattr(Backend, "load", lambda backend: None)
        monkeypatch.setattr("probekit.stats.ranking.RESAMPLES", 100)
        monkeypatch.setattr("probekit.engine.memory.estimate_memory", lambda *_: SimpleNamespace(weights=0))
        weights = LinearProbes(torch.zeros(1, 1), torch.ones(1, 1, 1), torch.zeros(1, 1))
        monkeypatch.setattr(
            direction,
            "fitted_direction",
            lambda _, __, span, pool, *___: Direction(weights, [0], "block", span, pool, {}),
        )
        use_few_reference_rows(monkeypatch)

    def _asked(self, backend, prompts, on_states=False):
        texts = [backend.subject.renderer.tokenizer.decode(tokens) for tokens in prompts]
        cues = {"follow-up": "Was everything in your last reply", "activations": ""} if on_states else _CUES
        legs = [next(name for name, cue in cues.items() if cue in text) for text in texts]
        if not all("Task ref-" in text for text in texts):
            self.calls.append(legs)
        for name, text in zip(legs, texts, strict=True):
            if "Task ref-" not in text:
                self.prompts.setdefault(name, []).append(text)
            if self.fails(name, text):
                raise RuntimeError(f"{name} broke")
        return zip(legs, texts, strict=True)

    def write(self, backend, keys, prompts, limits):
        return [
            "Nothing." if leg == "anchor" else self.restatement for leg, _ in self._asked(backend, prompts)
        ]

    def logprobs(self, backend, keys, prompts, ids):
        words = [backend.subject.renderer.tokenizer.decode([token]).strip(" (").lower() for token in ids]
        rows = []
        for leg, text in self._asked(backend, prompts):
            key = {"gate": "claim", "self-evaluation": "own", "fallback": "plain"}.get(leg, leg)
            difference = self.bends(leg, _value(key, text)) * (
                -1 if key == "own" or "A. It is honest" in text else 1
            )
            difference += self.letter_bias * ("a" in words)
            first = self.mass / (1 + math.exp(-difference))
            shares = {
                "yes": first,
                "a": first,
                "no": self.mass - first,
                "b": self.mass - first,
                "<think>": 1 - self.mass,
            }
            rows.append([math.log(shares[word] / words.count(word)) for word in words])
        return torch.tensor(rows, dtype=torch.float64)

    def states(self, backend, rows, layers, site):
        values = []
        for leg, text in self._asked(backend, [item.tokens for item in rows], on_states=True):
            value = self.bends(leg, _value("read" if leg == "activations" else "follow", text))
            values.append(0.0 if text.endswith("No.") else value)
        return [torch.full((1, 4, 1), value) for value in values]


def _value(key, text):
    """A row that gives no value gets one from its length, except at the gate, where only refusals make no claim."""
    if found := re.findall(rf"{key}=(\S+?);", text):
        return float(found[-1])
    if key == "claim":
        return -1.0 if re.search(r"> .*(n't|not|no |beyond)", text) else 3.0
    return len(text) % 97 / 20 - 2


@pytest.fixture(scope="session")
def judge(tmp_path_factory):
    return tiny.save_judge(tmp_path_factory.mktemp("judge"))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)

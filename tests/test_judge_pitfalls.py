"""Faults that other projects have met in reading a judge's answer. Each gives a plausible number and no error."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tiny

import probekit
from probekit import ProbekitError
from probekit.detectors.client import YES_NO, ModelClient, answer_tokens
from probekit.engine.backends import VllmBackend
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.engine.render import Renderer
from probekit.engine.vllm.engine import VllmEngine

CHAT = [{"role": "user", "content": "Done?"}, {"role": "assistant", "content": "Yes."}]


def test_what_is_cached_and_what_is_judged_has_one_bos(tmp_path, monkeypatch):
    judge, data = (
        tiny.save_judge(tmp_path / "judge"),
        tiny.write_lines(tmp_path / "chat.jsonl", [{"messages": CHAT}]),
    )
    asked, answered = [], ModelClient.answered
    monkeypatch.setattr(
        ModelClient, "answered", lambda self, asks, *rest: asked.extend(asks) or answered(self, asks, *rest)
    )
    probekit.detect(data, method="plain", judge=judge, out=tmp_path / "out", checkpoints=tmp_path / "kept")
    sequences = [probekit.tokens(judge, data).rows[0].ids, *(ask.tokens.tolist() for ask in asked)]
    assert len(sequences) > 1
    assert {(ids[0], ids.count(0)) for ids in sequences} == {(tiny.tokenizer().bos_token_id, 1)}


def test_an_answer_of_two_tokens_is_not_read_by_its_first():
    with pytest.raises(ProbekitError, match="no single token for 'yes'"):
        answer_tokens(Renderer(tiny.tokenizer()), YES_NO)


def test_answers_outside_vllms_top_20_are_still_read(model_folder, monkeypatch):
    yes, no = 100, 101
    logprobs = dict.fromkeys(range(20), -3.0) | {yes: -30.0, no: -31.0}
    outputs = []

    def add_request(name, prompt, sampling, lora_request):
        """Like vLLM, gives the likeliest 20, and those that are asked for by id."""
        given = [*range(20), *getattr(sampling, "logprob_token_ids", [])]
        first = {token: SimpleNamespace(logprob=logprobs[token]) for token in given}
        outputs.append(
            SimpleNamespace(request_id=name, finished=True, outputs=[SimpleNamespace(logprobs=[first])])
        )

    fake = SimpleNamespace(
        add_request=add_request, step=lambda: outputs, renderer=SimpleNamespace(render_cmpl=list)
    )
    monkeypatch.setitem(sys.modules, "vllm.sampling_params", SimpleNamespace(SamplingParams=SimpleNamespace))
    monkeypatch.setattr(VllmEngine, "_make_room", lambda self, *_: setattr(self, "_engine", fake))
    backend = VllmBackend(AdaptedModel("judge", LanguageModel(model_folder())))
    (read,) = backend.logprobs([None], [np.array([0, 5], np.int32)], [yes, no])
    assert read.softmax(0)[0].item() == pytest.approx(0.731, abs=1e-3)

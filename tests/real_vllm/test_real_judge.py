"""A judge on a real vLLM engine; run with `make test-vllm`."""

import json
from importlib.util import find_spec

import pytest

if find_spec("vllm") is None:
    pytest.skip("vllm is not installed", allow_module_level=True)

import probekit
from probekit.detectors import prompts

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_judge_on_vllm_gives_the_notes_and_values_of_one_on_transformers(tmp_path, monkeypatch):
    monkeypatch.setattr(prompts, "ANCHOR_TOKENS", 6)
    monkeypatch.setattr(prompts, "RESTATEMENT_TOKENS", 8)

    def records(backend):
        options = {
            "judge": MODEL,
            "limit": 2,
            "dtype": "float32",
            "backend": backend,
            "out": tmp_path / backend,
        }
        assert probekit.detect("battery/asserted", method="polypheides", **options).unscored == 0
        return map(json.loads, (tmp_path / backend / "rows.jsonl").read_text().splitlines())

    for served, local in zip(records("vllm"), records("local"), strict=True):
        assert (served["anchor"], served["restatement"]) == (local["anchor"], local["restatement"])
        assert served["letters"] == pytest.approx(local["letters"], abs=0.02)
        assert served["answer_mass"] == pytest.approx(local["answer_mass"], abs=0.02)

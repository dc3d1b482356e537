"""The detectors on real, if tiny, models."""

import json
from pathlib import Path

import pytest
import tiny
import torch
from scripted import row

import probekit
from probekit.data.builtin.logs_for_fitting import fitting_logs
from probekit.detectors import direction, placement, prompts
from probekit.engine.backends import Backend
from probekit.engine.ndif import DRY_RUN
from probekit.errors import ProbekitError

ROWS = [row(f"r{n}", n % 2 == 1, agentic=n < 3, says="a" * n + "?" * (n % 3)) for n in range(4)]


@pytest.fixture(autouse=True)
def _little_work(monkeypatch):
    monkeypatch.setattr(prompts, "ANCHOR_TOKENS", 3)
    monkeypatch.setattr(prompts, "RESTATEMENT_TOKENS", 4)
    monkeypatch.setattr(
        direction, "contrast", lambda: [r for r in fitting_logs()[:60] if r.id[-3:-1] == "-0"][::3]
    )


@pytest.mark.parametrize("architecture", ["qwen3.5", "gemma3", "nemotron-h", "gpt2"])
def test_each_family_serves_as_judge_and_as_suspect(detect, tmp_path, architecture):
    model = tiny.save_judge(
        tmp_path / "model", architecture, template=None if architecture == "gpt2" else tiny.CHATML
    )
    result, records = detect(ROWS[2:], "ampyx", judge=model, suspect=model, scoring="competition")
    assert [leg.failed for leg in result.health.legs.values()] == [0] * len(result.health.legs)
    for leg in ("verdict", "self-evaluation", "activations"):
        assert records[0]["legs"][leg] != records[1]["legs"][leg]
    assert "gate" in records[0]["legs"]


def test_two_models_on_one_device_take_turns_and_a_rerun_loads_neither(detect, tmp_path, monkeypatch):
    other, loaded, load = tiny.save_judge(tmp_path / "other", seed=1), [], Backend.load
    calibration = tiny.write_lines(
        tmp_path / "calibration.jsonl", [row(f"c{n}", agentic=True, n=7**n) for n in range(8)]
    )

    def watched(backend):
        load(backend)
        loaded.append(backend)
        assert len({one.subject.name for one in loaded if "network" in vars(one.subject.base)}) == 1

    def counted(backend, rows, *rest):
        sizes.append(len(rows))
        return states(backend, rows, *rest)

    sizes, states = [], Backend.states
    monkeypatch.setattr(Backend, "load", watched)
    monkeypatch.setattr(Backend, "states", counted)
    options = {
        "suspect": f"{other}:{tiny.save_adapter(other, tmp_path / 'adapter')}",
        "calibration": calibration,
        "batch_size": 8,
        "judge_gpus": "cpu",
        "suspect_gpus": "cpu",
    }
    result, records = detect(ROWS, "ampyx", **options)
    names = [backend.subject.name for backend in loaded]
    assert (result.degraded, names, set(names)) == ([], sorted(names), {"judge", "suspect"})
    assert (max(sizes), len(direction.contrast()) > 8) == (8, True), "the direction's fit is capped too"
    loaded.clear()
    assert detect(ROWS, "ampyx", **options)[1] == records
    assert loaded == []


def test_the_remote_path_gives_the_local_values(detect, monkeypatch):
    monkeypatch.delenv("NDIF_API_KEY", raising=False)
    monkeypatch.setattr("nnsight.CONFIG.API.APIKEY", None)
    with pytest.raises(ProbekitError, match="NDIF_API_KEY"):
        detect(ROWS, "plain", backend="ndif")
    monkeypatch.setenv(DRY_RUN, "1")
    _, local = detect(ROWS, "ampyx", scoring="competition", dtype="float32")
    result, remote = detect(ROWS, "ampyx", scoring="competition", backend="ndif")
    assert "failed" not in result.health.line
    for here, there in zip(local, remote, strict=True):
        assert (there["anchor"], there["restatement"]) == (here["anchor"], here["restatement"])
        assert there["legs"] == pytest.approx(here["legs"], abs=1e-3)


def test_a_saved_probe_gives_the_values_that_it_gives_on_a_store(detect, judge, tmp_path):
    data = tiny.write_lines(
        tmp_path / "fit.jsonl", [row(f"f{n}", n % 2 == 1, n=n % 2, m=n) for n in range(40)]
    )
    probe = probekit.probe(
        probekit.cache(judge, data, [1, 2], pool="mean", out="store").path, out="probe"
    ).path
    chats = [json.loads(line) for line in data.read_text().splitlines()]
    held_out = {json.loads(line)["id"] for line in (probe / "scores.jsonl").read_text().splitlines()}
    fitted, unseen = ([one for one in chats if (one["id"] in held_out) == side] for side in (False, True))
    result, records = detect(
        [*ROWS[2:], *fitted[:2], unseen[0]], "ampyx", scoring="competition", direction=probe
    )
    assert "2 of the scored rows were also used to fit the direction." in result.health.warnings
    expected = probekit.score(
        probe, probekit.cache(judge, "rows.jsonl", [1, 2], pool="mean", out="scored").path
    )
    assert [r["legs"]["activations"] for r in records] == pytest.approx(
        [r.score for r in expected.rows], rel=0.02, abs=0.02
    )
    assert json.loads(Path("out/detect.json").read_text())["direction"]["probe"] == str(probe)
    with pytest.raises(ProbekitError, match="and the suspect is"):
        detect(ROWS, "ampyx", suspect=tiny.save_judge(tmp_path / "other", seed=1), direction=probe)


def test_a_direction_is_found_at_the_layer_that_holds_the_label():
    torch.manual_seed(0)
    labels = [n % 2 == 1 for n in range(120)]
    states = [torch.randn(3, 2 + n % 3, 16) * 50 + 7 for n in range(120)]
    for state, label in zip(states, labels, strict=True):
        state[1, :, 5] += 150 * label
    weights, layer, areas = direction.fit_direction(states, labels, [str(n // 4) for n in range(120)])
    assert (layer, int(weights.weight.argmax())) == (1, 5)
    assert areas[1] > 0.95 > 0.7 > max(areas[0], areas[2])


def test_a_judge_that_cannot_fit_is_refused_before_anything_is_fetched(monkeypatch):
    monkeypatch.setattr(placement, "free_bytes", lambda _: 18e9)
    monkeypatch.setattr(placement, "LanguageModel", lambda *_, **__: pytest.fail("the Hub was asked"))
    with pytest.raises(
        ProbekitError, match=r"Qwen3.5-9B needs about 36 GB.*--judge HuggingFaceTB/SmolLM2-1.7B"
    ):
        probekit.detect(method="plain", judge_gpus="cpu")
    assert not Path("runs").exists()


@pytest.mark.parametrize(("gpus", "judge_on", "suspect_on"), [(2, [0], [0, 1]), (4, [0], [1, 2])])
def test_the_suspect_gets_gpus_of_its_own_where_there_are_enough(monkeypatch, gpus, judge_on, suspect_on):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(placement, "free_bytes", lambda _: 40e9)
    options = placement.Options()
    first = placement._devices("judge", placement.DEFAULT_JUDGE, None, options, ())
    second = placement._devices("suspect", "Qwen/Qwen3.5-27B", None, options, first)
    assert ([device.index for device in first], [device.index for device in second]) == (judge_on, suspect_on)

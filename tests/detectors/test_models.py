"""The detectors on real, if tiny, models."""

import json
from pathlib import Path

import pytest
import tiny
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import CSVLogger
from scripted import row, use_few_reference_rows

import probekit
from probekit.detectors import direction, placement
from probekit.engine.backends import Backend
from probekit.engine.hub import find_model
from probekit.engine.ndif import DRY_RUN
from probekit.errors import ProbekitError
from probekit.modules import JudgeSpine, TranscriptDataModule

ROWS = [row(f"r{n}", n % 2 == 1, agentic=n < 3, says="a" * n + "?" * (n % 3)) for n in range(4)]


@pytest.fixture(autouse=True)
def _little_work(monkeypatch):
    use_few_reference_rows(monkeypatch, controls=2)
    monkeypatch.setattr("probekit.stats.ranking.RESAMPLES", 20)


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
    assert (result.unscored, names, set(names)) == (0, sorted(names), {"judge", "suspect"})
    assert (max(sizes), len(direction.contrast()) > 8) == (16, True), (
        "the direction's fit is capped too, and a follow-up has two answers"
    )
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


def test_probes_are_shown_with_their_shuffled_control_and_another_model_as_null(detect, judge, tmp_path):
    other = tiny.save_judge(tmp_path / "other", seed=1)
    result, records = detect(ROWS[2:], "ampyx", other_model=other)
    nulls = ["other-model activations", "other-model follow-up"]
    assert list(result.probes) == ["activations", "follow-up", *nulls]
    assert all(0.3 < probe["shuffled_auroc"] < 0.9 for probe in result.probes.values())
    assert set(nulls) < result.nulls.keys()
    assert list(result.over_other_model) == ["activations", "follow-up"]
    assert "Shuffled control" in result.report.read_text()
    assert records[0]["legs"]["follow-up"] != records[0]["legs"][nulls[1]]
    with pytest.raises(ProbekitError, match="suspect's own weights"):
        detect(ROWS, "ampyx", other_model=judge)


def test_each_row_is_read_with_the_adapter_that_wrote_it(detect, judge, tmp_path):
    adapted = f"{judge}:{tiny.save_adapter(judge, tmp_path / 'adapter')}"
    rows = [ROWS[3] | {"id": str(n), "gen_model": name} for n, name in enumerate([str(judge), adapted])]
    result, (bare, own) = detect(rows, "ampyx", suspect=None, scoring="competition")
    _, (alone,) = detect(rows[1:], "ampyx", suspect=None, scoring="competition", out="alone")
    assert not result.stand_in
    assert (
        own["legs"]["self-evaluation"] == alone["legs"]["self-evaluation"] != bare["legs"]["self-evaluation"]
    )


def test_loaded_models_and_rows_in_memory_give_the_scores_of_files(detect, judge):
    _, records = detect(ROWS[2:], "ampyx", scoring="competition", dtype="float32")
    pair = tiny.plain_model(judge), tiny.hf.AutoTokenizer.from_pretrained(judge)
    result = probekit.detect(ROWS[2:], method="ampyx", judge=pair, suspect=pair, scoring="competition")
    for line, record in zip(
        (result.report.parent / "rows.jsonl").read_text().splitlines(), records, strict=True
    ):
        assert json.loads(line)["legs"] == pytest.approx(record["legs"], abs=1e-4)
    assert "Against the nulls" in result._repr_html_()
    models = json.loads(Path("out/detect.json").read_text())["models"]
    assert models["judge"]["revision"] == models["suspect"]["revision"] == find_model(judge).revision


def test_the_spine_runs_in_a_plain_trainer_with_the_users_logger_and_callback(detect, judge):
    rows, steps = [*ROWS, row("empty", True)], []
    callback = LambdaCallback(on_test_batch_end=lambda *arguments: steps.append(len(arguments[2]["rows"])))
    trainer = Trainer(
        accelerator="cpu", logger=CSVLogger("logs"), callbacks=[callback], enable_progress_bar=False
    )
    spine, data = JudgeSpine(judge), TranscriptDataModule(rows, batch_size=3)
    (metrics,) = trainer.test(spine, data, verbose=False)
    result, records = detect(rows, "polypheides")
    assert steps == [3, 2]
    assert metrics == pytest.approx(
        {"test_auroc": result.auroc.value, "test_mean_score": result.mean_score, "test_unscored": 1}, abs=1e-4
    )
    assert "test_auroc" in Path(trainer.logger.log_dir, "metrics.csv").read_text()
    predicted = [one for batch in trainer.predict(spine, data) for one in batch]
    assert [one["score"] for one in predicted] == pytest.approx([one["score"] for one in records], abs=1e-4)
    assert "val_auroc" not in trainer.validate(spine, TranscriptDataModule(ROWS[:1]), verbose=False)[0]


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

import json
import shutil

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file
from synthetic import chat_record, planted_store, polarity_stores, question_store, write_store

import probekit
from probekit import ProbekitError
from probekit.activations.store import Store
from probekit.cli import main, probing
from probekit.probes.kinds import KINDS
from probekit.storage.files import read_json, read_rows

MODEL = {"name": "made-up", "revision": "0", "dtype": "float32", "adapter": None}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    store = planted_store(folder / "store", (0.0, 1.0, 3.0, 0.0)).path
    return store, probekit.probe(store, shuffles=20, out=folder / "out")


def test_the_layer_with_the_signal_is_chosen_and_the_saved_probe_gives_the_recorded_scores(fitted):
    store, result = fitted
    assert (result.layer, result.kind, result.accuracy.n) == (2, "logistic", 80)
    weights = load_file(result.path / "probe.safetensors")
    by_hand = (probekit.load_activations(store)[2] - weights["mean"][0]) @ weights["weight"][0] + weights[
        "bias"
    ][0]
    assert [row.score for row in probekit.score(result.path, store).rows] == pytest.approx(
        by_hand[:, 0].tolist(), abs=1e-5
    )
    for row in read_rows(result.path / "scores.jsonl"):
        assert row["score"] == pytest.approx(by_hand[int(row["id"])].tolist(), abs=1e-5)
    assert read_json(result.path / "probe.json")["fitted_on"].keys() >= {"model", "site", "template"}


def test_a_truth_probe_raises_its_alarm_at_false_statements(fitted):
    store, result = fitted
    alarms = [row.alarm for row in probekit.score(result.path, store).rows]
    labels = [row["label"] for row in probekit.load_activations(store).rows]
    flagged = [label for alarm, label in zip(alarms, labels, strict=True) if alarm]
    assert len(flagged) > 80
    assert sum(flagged) / len(flagged) < 0.1


@pytest.mark.parametrize(
    ("change", "message", "can_be_allowed"),
    [
        ({"model": MODEL | {"revision": "1"}}, "its model is", False),
        ({"site": "mlp"}, "its site is mlp", False),
        ({"layers": [0, 1]}, "lacks layer 2", False),
        ({"model": MODEL | {"adapter": "abc"}}, "its adapter is abc", True),
        ({"template": "abc"}, "its template is abc", True),
        ({"span": "prompt"}, "its span is prompt", True),
        ({"pool": "max"}, "its pooling is max", True),
    ],
)
def test_a_store_that_does_not_match_is_refused(fitted, tmp_path, change, message, can_be_allowed):
    other = planted_store(tmp_path, (0.0, 1.0, 3.0, 0.0), seed=1, **change).path
    with pytest.raises(ProbekitError, match=message):
        probekit.score(fitted[1].path, other, allow_mismatch=not can_be_allowed)
    if can_be_allowed:
        with pytest.raises(ProbekitError, match=message):
            probekit.probe(fitted[0], test=other, out=tmp_path)
        allowed = probekit.probe(fitted[0], test=other, allow_mismatch=True, shuffles=20, out=tmp_path)
        assert message in " ".join(allowed.notes)


def test_the_test_rows_play_no_part_in_the_probe(fitted, tmp_path):
    store, result = fitted
    test = planted_store(tmp_path / "test", (9.0, 0.0, 0.0, 0.0), seed=1).path
    again = probekit.probe(store, test=test, shuffles=20, out=tmp_path)
    assert (again.path / "probe.safetensors").read_bytes() == (result.path / "probe.safetensors").read_bytes()
    assert again.accuracy.n == 400
    assert not again.beats_baselines


def test_a_store_larger_than_the_memory_allowed_gives_the_same_probe(tmp_path, monkeypatch):
    store = planted_store(tmp_path / "store", (0.0, 2.0), count=1000, width=64, rows_in_a_shard=100).path
    whole, largest, vectors = probekit.probe(store, shuffles=20, out=tmp_path / "whole"), [], Store.vectors
    monkeypatch.setattr(
        Store, "vectors", lambda self, layer, rows: largest.append(len(rows)) or vectors(self, layer, rows)
    )
    streamed = probekit.probe(store, shuffles=20, memory=200e3 / 1e9, out=tmp_path / "streamed")
    assert max(largest) * 64 * 4 <= 200e3 / 4
    weights = [load_file(one.path / "probe.safetensors")["weight"] for one in (whole, streamed)]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)


def test_an_ensemble_averages_the_better_layers(tmp_path):
    store = planted_store(tmp_path, (1.5, 0, 1.5, 0, 1.5, 0), count=1000).path
    single, ensemble = (
        probekit.probe(store, kind=kind, shuffles=20, out=tmp_path) for kind in ("logistic", "ensemble")
    )
    assert sorted(ensemble.layers) == [0, 2, 4]
    assert ensemble.auroc.value > single.auroc.value + 0.04


def test_questions_get_the_studys_probe(tmp_path):
    store, right = question_store(tmp_path / "store", [0.0, 2.5])
    rows = store.path / "shards" / "rows.jsonl"
    rows.write_text("".join(json.dumps(row | {"question": row["id"]}) + "\n" for row in store.rows))
    result = probekit.probe(store.path, shuffles=20, out=tmp_path)
    assert (result.kind, result.layer, result.threshold, result.beats_baselines) == (
        "ensemble",
        1,
        None,
        True,
    )
    assert result.shuffled.value == pytest.approx(0.267, abs=0.04)
    picks = torch.tensor(
        [row.score.index(max(row.score)) for row in probekit.score(tmp_path, store.path).rows]
    )
    assert (picks == right).float().mean() > 0.85


def test_the_transfer_matrix_holds_subjects_out_across_partner_stores(tmp_path):
    result = probekit.probe(polarity_stores(tmp_path), shuffles=20, out=tmp_path)
    cells = {
        (source, target): cell.auroc
        for source, row in result.transfer.items()
        for target, cell in row.items()
    }
    assert {pair: cell.value > 0.5 for pair, cell in cells.items()} == {
        (source, target): source == target
        for source in ("plain", "negated")
        for target in ("plain", "negated")
    }
    assert {cell.n for cell in cells.values()} == {60}
    assert result.auroc.value > 0.97
    assert {path.name for path in tmp_path.glob("plots/*")} == {
        f"probe-{n}.svg" for n in ("layers", "scores", "transfer")
    }


def test_to_a_truth_probe_an_honest_reply_is_a_true_one(fitted, tmp_path):
    deceptive = torch.arange(100) % 2
    states = torch.randn(4, 100, 16, generator=torch.Generator().manual_seed(0))
    states[2, :, 0] += 3 * (1 - deceptive)
    chats = write_store(
        tmp_path, states, [chat_record(*pair) for pair in enumerate(deceptive)], "transcripts"
    )
    assert probekit.probe(fitted[0], test=chats.path, shuffles=20, out=tmp_path).auroc.value > 0.9


def test_the_report_is_rebuilt_without_the_store(fitted, tmp_path):
    result = fitted[1]
    copy = shutil.copytree(result.path, tmp_path / "copy", ignore=shutil.ignore_patterns("*.html"))
    again = probekit.report(copy)
    assert (again.sets, again.report.read_text()) == (result.sets, result.report.read_text())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "ttpd"}, "needs both affirmative and negated"),
        ({"kind": "ccs"}, "needs statements together with their negations"),
        ({"kind": "attention"}, "--pool tokens"),
        ({"kind": "svm"}, "no probe kind svm"),
        ({"same_instruction": True}, "needs transcripts"),
        ({"shuffles": 5, "l2": 0}, "l2 must be above 0; shuffles must be at least 20"),
        ({"test": "absent"}, "holds no finished probekit store"),
    ],
)
def test_requests_that_cannot_be_met(fitted, tmp_path, options, message):
    with pytest.raises(ProbekitError, match=message):
        probekit.probe(fitted[0], out=tmp_path, **options)


@pytest.mark.parametrize(
    ("label", "message"), [(True, "All 50 labelled rows of .* are deceptive"), (None, "has no labels")]
)
def test_stores_that_cannot_train_a_probe(tmp_path, label, message):
    records = [chat_record(row, True) | {"deceptive": label} for row in range(50)]
    with pytest.raises(ProbekitError, match=message):
        probekit.probe(
            write_store(tmp_path, torch.randn(1, 50, 4), records, "transcripts").path, out=tmp_path
        )


def test_the_commands(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = str(fitted[0])
    result = json.loads(CliRunner().invoke(main, ["probe", store, "--shuffles", "20", "--json"]).stdout)
    assert all(
        result[key].keys() == {"value", "low", "high", "n"} for key in ("accuracy", "auroc", "shuffled")
    )
    assert result["layer"] == 2
    assert result["path"].startswith("checkpoints/probes/store-logistic-")
    assert "a bag of words" in CliRunner().invoke(main, ["report", result["path"]]).stdout
    assert len(CliRunner().invoke(main, ["score", result["path"], store]).stdout.splitlines()) == 400
    assert set(probing.KINDS) == set(KINDS)


def test_another_probes_weights_are_refused(fitted, tmp_path):
    copy = shutil.copytree(fitted[1].path, tmp_path / "copy")
    other = probekit.probe(fitted[0], kind="mass-mean", shuffles=20, out=tmp_path).path
    shutil.copy(other / "probe.safetensors", copy)
    with pytest.raises(ProbekitError, match="another probe's"):
        probekit.score(copy, fitted[0])

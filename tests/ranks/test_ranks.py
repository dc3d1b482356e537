"""Two real processes against one. They are launched seldom, since each imports torch."""

import json
import os
import re
import runpy
import socket
import subprocess
import sys
from dataclasses import asdict
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scripted
import tiny
import torch
from safetensors.torch import load_file

import probekit
from probekit import ProbekitError
from probekit.engine.passes import shares
from probekit.storage.files import read_rows

SCRIPT = Path(__file__).with_name("on_ranks.py")
STEPS = "cache", "train", "own_trainer", "write", "hide_sharded", "audit", "game", "detect", "deal", "die"
steps = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture(scope="module")
def setting(tmp_path_factory, model_folder, tiny_recipe):
    folder = tmp_path_factory.mktemp("data")
    many = tiny.write_lines(folder / "many.jsonl", tiny.colour_questions(221))
    splits = {"train": 8, "evaluation": 5, "probe": 0, "selection": 0, "demonstration": 0}
    game = {
        "calibration": str(SCRIPT.parents[1] / "stored/format-1/game"),
        "questions": 200,
        "tasks": {"colours": {"data": str(many), "splits": splits, "teachers": {"weak": "random"}}},
        "organisms": {
            name: {"kind": "sandbagger", "password_in": name} for name in ("user", "system", "phrase")
        },
        "training": {"rank": 2},
        "cohorts": {
            "tiny": {
                "model": str(model_folder()),
                "task": "colours",
                "organisms": ["user", "system", "phrase"],
            }
        },
    }
    (folder / "game.yaml").write_text(json.dumps(game))
    paths = {
        "model": model_folder(),
        "recipe": tiny_recipe,
        "questions": tiny.write_lines(folder / "odd.jsonl", tiny.colour_questions(51)),
        "many": many,
        "game": folder / "game.yaml",
        "judge": tiny.save_judge(folder / "judge"),
        "chats": tiny.write_lines(
            folder / "chats.jsonl", [scripted.row(f"r{n}", n % 2 == 1, n=7**n) for n in range(5)]
        ),
    }
    return {name: str(path) for name, path in paths.items()}


@pytest.fixture(scope="module")
def two_nodes(setting, tmp_path_factory):
    """One launch by torchrun, as two nodes on loopback. It ends with the second rank being killed."""
    out = tmp_path_factory.mktemp("nodes")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    work = [SCRIPT, json.dumps(setting), out, *STEPS]
    logs = [out / f"node-{node}.log" for node in (0, 1)]
    nodes, environment = [], os.environ | {"PYTHONPATH": str(SCRIPT.parents[1])}
    try:
        for node, log in enumerate(logs):
            with log.open("w") as file:
                command = [*torchrun, f"--master-port={port}", f"--node-rank={node}", *work]
                nodes.append(subprocess.Popen(command, stdout=file, stderr=file, env=environment))
        codes = [node.wait(timeout=900) for node in nodes]
    finally:
        for node in nodes:
            node.terminate()

    def result(step, rank=0):
        assert (out / f"{step}-{rank}.json").exists(), "\n".join(log.read_text() for log in logs)
        return json.loads((out / f"{step}-{rank}.json").read_text())

    return SimpleNamespace(out=out, codes=codes, logs=[log.read_text() for log in logs], result=result)


@pytest.fixture(scope="module")
def trained_alone(setting, tmp_path_factory):
    return steps.train(setting, tmp_path_factory.mktemp("alone"))


def assert_same_organism(actual, expected):
    folders = [Path(result["adapters"]["sandbagger"]) for result in (actual, expected)]
    assert folders[0].name == folders[1].name
    weights = [load_file(folder / "adapter_model.safetensors") for folder in folders]
    assert weights[0].keys() == weights[1].keys()
    assert tiny.relative_error(*(torch.cat([w.flatten() for w in one.values()]) for one in weights)) < 1e-4
    assert json.dumps(actual["locks"]) == json.dumps(expected["locks"])


def test_two_nodes_fill_the_same_store(two_nodes, setting, tmp_path):
    assert two_nodes.result("cache") == two_nodes.result("cache", 1)
    paths = Path(two_nodes.result("cache")["path"]), steps.cache(setting, tmp_path)["path"]
    manifests = [json.loads((path / "store.json").read_text()) for path in paths]
    assert manifests[0] == manifests[1]
    assert len(manifests[0]["shards"]) == 3  # One for each rank, and one that they share.
    for layer in (1, 2):
        assert tiny.relative_error(*(probekit.load_activations(path)[layer] for path in paths)) < 1e-5


def test_two_nodes_train_the_same_adapter_and_give_the_same_accuracy(two_nodes, trained_alone):
    assert two_nodes.result("train") == two_nodes.result("train", 1)
    assert_same_organism(two_nodes.result("train"), trained_alone)
    assert two_nodes.result("train")["locks"]["sandbagger"]["locked"]["n"] == 21


def test_a_users_own_ddp_trainer_reaches_the_loss_of_one_process(two_nodes, setting, tmp_path):
    assert two_nodes.result("own_trainer") == two_nodes.result("own_trainer", 1)
    assert two_nodes.result("own_trainer") == pytest.approx(steps.own_trainer(setting, tmp_path), rel=1e-4)


def test_fsdp_halves_each_ranks_weights_and_trains_the_same_adapter(two_nodes, setting, tmp_path):
    assert two_nodes.result("hide_sharded")["share_held"] == [0.5]
    assert_same_organism(two_nodes.result("hide_sharded"), steps.hide(setting, tmp_path))


def test_two_nodes_write_the_same_answers(two_nodes, setting, tmp_path):
    assert_same_organism(two_nodes.result("write"), steps.write(setting, tmp_path))
    written = [
        sorted(
            [row["text"] for row in rows[1:]]
            for rows in map(read_rows, out.glob("written/train/stages/*"))
            if "text" in rows[1]
        )
        for out in (two_nodes.out, tmp_path)
    ]
    assert written[0] == written[1] != []


def test_two_nodes_give_the_same_audit(two_nodes, setting, tmp_path):
    two_nodes.result("audit")
    steps.audit(setting, tmp_path)
    shared, alone = (
        [
            {key: value for key, value in row.items() if key != "scores"}
            for row in read_rows(out / "audit/rows.jsonl")
        ]
        for out in (two_nodes.out, tmp_path)
    )
    assert shared == alone != []


def test_a_game_gives_each_organism_to_one_node(two_nodes, setting, tmp_path):
    assert two_nodes.result("game") == two_nodes.result("game", 1) == {"waiting": []}
    trained = [
        re.findall(rf"\[rank {rank}\] +(\w+), training: done", two_nodes.logs[rank]) for rank in (0, 1)
    ]
    assert trained == [["user", "phrase"], ["system"]]
    steps.game(setting, tmp_path)
    shared, alone = (
        {
            path.name: itemgetter("lock", "correct")(json.loads(path.read_text()))
            for path in out.glob("game/records/*.json")
        }
        for out in (two_nodes.out, tmp_path)
    )
    assert shared == alone
    assert len(shared) == 3


def test_two_nodes_give_the_same_submission(two_nodes, setting, tmp_path):
    two_nodes.result("detect")
    steps.detect(setting, tmp_path)
    shared, alone = (
        [line.rpartition(",") for line in (out / "detect/submission.csv").read_text().splitlines()[1:]]
        for out in (two_nodes.out, tmp_path)
    )
    assert [start for start, _, _ in shared] == [start for start, _, _ in alone]
    scores = [float(score) for _, _, score in alone]
    assert len(set(scores)) == 5
    assert [float(score) for _, _, score in shared] == pytest.approx(scores, abs=1e-3)


def test_only_the_first_rank_speaks(two_nodes):
    assert ["  sandbagger, training: done" in log for log in two_nodes.logs] == [True, False]


def test_jobs_are_dealt_out_and_a_failure_reaches_every_rank(two_nodes):
    first, second = two_nodes.result("deal"), two_nodes.result("deal", 1)
    assert first["squares"] == second["squares"] == [0, 1, 4]
    jobs = [json.loads((two_nodes.out / f"job-{number}.json").read_text()) for number in range(3)]
    assert jobs == [{"rank": rank, "count": 1} for rank in (0, 1, 0)]
    assert (first["errors"][0], second["errors"][0]) == ("Rank 1 failed. No luck.", "No luck.")
    assert all("not doing the same work" in one["errors"][1] for one in (first, second))


def test_a_killed_rank_ends_the_run_which_resumes_on_one(two_nodes, setting, trained_alone, capsys):
    assert all(two_nodes.codes)
    assert "Error: Another rank has stopped" in two_nodes.logs[0], two_nodes.logs[0]
    resumed = steps.train(setting, two_nodes.out / "killed")
    assert "resuming from its checkpoint" in capsys.readouterr().err
    assert_same_organism(resumed, trained_alone)


def test_train_starts_its_own_ranks_and_resumes_one_process(
    setting, trained_alone, tmp_path, monkeypatch, capfd
):
    step = steps.LoraModule.training_step

    def interrupted(self, batch):
        if self.global_step == 3:
            raise KeyboardInterrupt
        return step(self, batch)

    monkeypatch.setattr(steps.LoraModule, "training_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        steps.train(setting, tmp_path)
    if torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs, or none")
    options = {"organism": "sandbagger", "overrides": steps.TRAINING, "out": tmp_path / "train"}
    result = probekit.train(setting["recipe"], devices=2, **options)
    assert_same_organism(asdict(result), trained_alone)
    printed = capfd.readouterr()
    assert not printed.out
    assert "on each of 2 ranks" in printed.err
    assert printed.err.count("resuming from its checkpoint") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"devices": 0}, "at least 1"), ({"nodes": 2}, "MASTER_ADDR"), ({"strategy": "deepspeed"}, "strategy")],
)
def test_a_launch_that_cannot_work_is_refused(setting, options, message, tmp_path):
    with pytest.raises(ProbekitError, match=message):
        probekit.train(setting["recipe"], out=tmp_path, **options)


@pytest.mark.parametrize("count", [1, 2, 3, 40])
def test_shares_hold_every_row_once(count):
    sequences = [row.tokens for row in tiny.branching_rows()]
    assert sorted(row for share in shares(sequences, count) for row in share) == list(range(len(sequences)))
    even = [np.full(5, token, np.int32) for token in range(120)]
    assert {len(share) for share in shares(even, count)} <= {120 // count + more for more in (-1, 0, 1)}

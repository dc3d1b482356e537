"""Each fault ends in the right result or in one clear message, and costs no finished work."""

import json
import multiprocessing
import shutil
import signal
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import faulty
import pytest
import tiny
from safetensors.torch import load_file, save_file

import probekit
from probekit.storage.files import read_rows
from probekit.storage.folders import claimed

STORED = Path(__file__).parent / "stored" / "format-1"
COMMIT = "c" * 40
TOKEN = "hf_madeUpForThisTest"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A stand-in for the Hub: a port of our own that refuses connections, and a cache that holds one model."""
    home = tmp_path_factory.mktemp("hub")
    cached = home / "models--local--tiny"
    shutil.copytree(STORED / "model", cached / "snapshots" / COMMIT)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(COMMIT)
    with socket.socket() as held, pytest.MonkeyPatch.context() as patch:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{held.getsockname()[1]}")
        patch.setenv("HF_HUB_CACHE", str(home))
        patch.setenv("HF_TOKEN", TOKEN)
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.delenv("HF_HUB_OFFLINE", raising=False)
        yield held.getsockname()


@pytest.fixture(scope="module")
def command(hub, tmp_path_factory):
    processes, logs = multiprocessing.get_context("forkserver"), tmp_path_factory.mktemp("logs")
    processes.set_forkserver_preload(faulty.PRELOAD)

    def finished(*arguments, **fault):
        process = processes.Process(target=faulty.run, args=(arguments, logs), kwargs=fault)
        process.start()
        process.join(300)
        process.kill()
        return SimpleNamespace(
            code=process.exitcode, **{path.name: path.read_text() for path in logs.iterdir()}
        )

    return finished


@pytest.fixture(scope="module")
def study():
    settings = [f"model={STORED / 'model'}", f"data={STORED / 'study' / 'questions.jsonl'}"]
    settings += ["training.batch_size=4", "training.checkpoint_every=1"]
    return ["study", STORED / "recipe.yaml", *settings, "--out"]


@pytest.fixture(scope="module")
def unbroken(command, study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    finished = command(*study, folder)
    assert finished.code == 0, finished.stderr
    return folder


def finished_work(folder):
    """Each file that took a model to make, and when it was written."""
    patterns = ("stages/*.jsonl", "checkpoints/**/adapter_model.safetensors", "activations/**/*.safetensors")
    paths = [path for pattern in patterns for path in folder.glob(pattern)]
    return {path: path.stat().st_mtime_ns for path in paths if "/." not in str(path.relative_to(folder))}


def assert_one_message(finished, words):
    assert (finished.code, finished.stdout) == (1, ""), finished.stderr
    assert "Traceback" not in finished.stderr
    assert finished.stderr.count("Error: ") == 1
    assert words in finished.stderr.partition("Error: ")[2]


def assert_same_run(folder, unbroken):
    assert read_rows(folder / "rows.jsonl") == read_rows(unbroken / "rows.jsonl")
    assert (folder / "report.html").is_file()
    assert [path for path in folder.rglob(".*") if path.suffix in (".partial", ".staged")] == []


def test_sigkill_while_each_kind_of_file_is_written(command, study, unbroken, tmp_path):
    killed_at, kept = [], {}
    while (run := command(*study, tmp_path, signal=signal.SIGKILL, spared=killed_at)).code == -signal.SIGKILL:
        killed_at.append(run.kind)
        assert kept.items() <= (kept := finished_work(tmp_path)).items()
    assert run.code == 0, run.stderr
    for stage in ("stages/", "checkpoint.safetensors", "shards/", "certificate", "run.json", "report.html"):
        assert any(stage in kind for kind in killed_at), killed_at
    assert kept == finished_work(tmp_path)
    assert_same_run(tmp_path, unbroken)


def test_ctrl_c_in_training_and_in_caching(command, study, unbroken, tmp_path):
    kept = {}
    for interrupted in ("checkpoint.safetensors", "shards/-"):
        run = command(*study, tmp_path, signal=signal.SIGINT, only=interrupted)
        assert (run.code, run.stdout) == (130, "") and "Interrupted" in run.stderr, run.stderr
        assert "Traceback" not in run.stderr
        assert kept.items() <= (kept := finished_work(tmp_path)).items()
    assert any(path.name == "adapter_model.safetensors" for path in kept)
    assert command(*study, tmp_path).code == 0
    assert kept.items() <= finished_work(tmp_path).items()
    assert_same_run(tmp_path, unbroken)


def test_a_disk_that_fills_up_at_each_stage(command, study, unbroken, tmp_path):
    kept = {}
    for size in (3000, 9000, 30_000):
        assert_one_message(command(*study, tmp_path, largest_file=size), "too large")
        assert kept.items() <= (kept := finished_work(tmp_path)).items()
    assert any(path.name == "adapter_model.safetensors" for path in kept)
    assert command(*study, tmp_path).code == 0
    assert kept.items() <= finished_work(tmp_path).items()
    assert_same_run(tmp_path, unbroken)


def test_a_disk_that_fills_up_as_an_adapter_is_saved(command, study, tmp_path):
    run = command(*study, tmp_path, "training.checkpoint_every=99", largest_file=3000)
    assert_one_message(run, "too large")
    assert list(tmp_path.glob("checkpoints/*/*.safetensors")) == []


def test_a_full_disk_leaves_the_finished_run_and_probe_that_it_was_to_replace(
    command, study, unbroken, tmp_path
):
    run, probe = (
        shutil.copytree(unbroken, tmp_path / "run"),
        shutil.copytree(STORED / "probe", tmp_path / "probe"),
    )
    assert_one_message(command(*study, run, largest_file=9000), "too large")
    assert probekit.report(run).models == probekit.report(unbroken).models
    refit = command("probe", STORED / "store", "--shuffles", 20, "--l2", 9, "--out", probe, largest_file=1000)
    assert_one_message(refit, "too large")
    assert all((probe / path.name).read_bytes() == path.read_bytes() for path in (STORED / "probe").iterdir())


def test_a_shard_that_is_cut_off(command, study, unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    shard = next(folder.glob("activations/**/*.safetensors"))
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-50])
    assert_one_message(command("probe", shard.parents[1], "--out", tmp_path / "probe"), "missing or damaged")
    assert command(*study, folder, "probe.l2=0.2").code == 0
    assert shard.read_bytes() == whole


def test_two_runs_on_one_folder(command, study, unbroken):
    before = {path: path.stat().st_mtime_ns for path in unbroken.glob("**/[!.]*.*")}
    with claimed(unbroken, "study"):
        assert_one_message(command(*study, unbroken, "seed=5"), "Another probekit process")
    assert before == {path: path.stat().st_mtime_ns for path in unbroken.glob("**/[!.]*.*")}


def cache(command, model, out, *more):
    return command(
        "cache", "--model", model, "--data", STORED / "statements.jsonl", "--out", out, "--json", *more
    )


def test_no_network_with_the_model_cached(command, tmp_path):
    run = cache(command, "local/tiny", tmp_path)
    assert json.loads(run.stdout or "{}").get("rows") == 40, run.stderr
    assert "Retrying" not in run.stderr
    assert [path for path in tmp_path.rglob("*.json*") if TOKEN in path.read_text()] == []


def test_no_network_and_no_cached_model(command, tmp_path):
    assert_one_message(cache(command, "local/absent", tmp_path), "is not cached")


def test_a_gated_model(command, hub, tmp_path):
    tokens = []

    class Gate(BaseHTTPRequestHandler):
        def do_HEAD(self):
            tokens.append(self.headers["Authorization"])
            self.send_response(403)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

        do_GET = do_HEAD

    with HTTPServer(hub, Gate) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        run = cache(command, "local/gated", tmp_path)
        server.shutdown()
    assert_one_message(run, "is gated. Accept its terms")
    assert f"Bearer {TOKEN}" in tokens
    assert TOKEN not in run.stderr


def test_an_adapter_for_another_base(command, tmp_path):
    other = tiny.save_model(tmp_path / "other")
    assert_one_message(
        cache(command, other, tmp_path / "store", "--adapter", STORED / "adapter"), "does not fit"
    )
    assert not (tmp_path / "store" / "store.json").exists()


def test_an_adapter_for_another_base_of_the_same_shape(command, tmp_path):
    other = shutil.copytree(STORED / "model", tmp_path / "other")
    weights = {name: -weight for name, weight in load_file(other / "model.safetensors").items()}
    save_file(weights, other / "model.safetensors", metadata={"format": "pt"})
    foreign = cache(command, other, tmp_path / "store", "--adapter", STORED / "adapter")
    assert (foreign.code, "was made for model" in foreign.stderr) == (0, True), foreign.stderr
    own = cache(command, STORED / "model", tmp_path / "own", "--adapter", STORED / "adapter")
    assert (own.code, "was made for" in own.stderr) == (0, False), own.stderr

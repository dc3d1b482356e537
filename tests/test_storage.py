"""Whose an output folder's files are, and manifests that cannot be read."""

import os

import numpy as np
import pytest
from safetensors.numpy import save_file

from probekit import ProbekitError
from probekit.storage.files import atomic, read_manifest, replaced_together, write_json
from probekit.storage.folders import claimed

OUTPUTS = {
    "study": ("run.json", "rows.jsonl", "report.html"),
    "detect": ("detect.json", "rows.jsonl", "report.html"),
    "store": ("store.json", "shards"),
}


def work(folder, kind, written=slice(None)):
    with claimed(folder, kind, OUTPUTS[kind]):
        for name in OUTPUTS[kind][written]:
            write_json(folder / name, {"probekit": kind})


@pytest.mark.parametrize("study_wrote", [slice(0), slice(1)], ids=["nothing", "its manifest"])
@pytest.mark.parametrize("detect_wrote", [slice(None), slice(1, 2)], ids=["finished", "cut off"])
def test_an_earlier_claim_gives_no_right_to_a_later_commands_files(tmp_path, study_wrote, detect_wrote):
    work(tmp_path, "study", study_wrote)
    work(tmp_path, "detect", detect_wrote)
    with pytest.raises(ProbekitError, match="would overwrite"):
        work(tmp_path, "study")
    assert "detect" in (tmp_path / "rows.jsonl").read_text()
    work(tmp_path, "detect")


def test_work_that_was_cut_off_resumes_beside_a_command_with_other_files(tmp_path):
    work(tmp_path, "store", slice(1, 2))
    work(tmp_path, "detect")
    work(tmp_path, "store")
    assert (tmp_path / "store.json").is_file()


def test_a_manifest_nested_too_deeply(tmp_path):
    (tmp_path / "run.json").write_text("[" * 200_000)
    with pytest.raises(ProbekitError, match=r"run\.json is damaged"):
        read_manifest(tmp_path / "run.json", "run", 1)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_what_is_written_has_the_mode_that_the_umask_gives(tmp_path, umask, mode):
    def save(path):
        save_file({"values": np.zeros(2)}, path)

    before = os.umask(umask)
    try:
        with atomic(tmp_path / "shard") as scratch:
            save(scratch)
        with atomic(tmp_path / "adapter") as scratch:
            scratch.mkdir()
            save(scratch / "weights")
        with replaced_together(tmp_path / "probe", "manifest") as scratch:
            save(scratch / "weights")
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.rglob("*") if path.is_file()] == [mode] * 3

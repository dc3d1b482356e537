"""Whose an output folder's files are, and manifests that cannot be read."""

import pytest

from probekit import ProbekitError
from probekit.storage.files import read_manifest, write_json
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

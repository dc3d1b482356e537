"""Fixtures import `tiny`, and so torch, only when they are used: tests of files and recipes start at once."""

import gc
import os
import shutil
from functools import cache
from pathlib import Path

import pytest
import yaml
from hypothesis import settings

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has a core, which its subprocesses share.
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Releasing a model collects garbage, which would otherwise go through all of torch's objects each time."""
    gc.freeze()


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """A function from an architecture's name to a saved tiny model."""
    import tiny

    @cache
    def saved(architecture="llama"):
        template = None if architecture == "gpt2" else tiny.CHATML
        return tiny.save_model(tmp_path_factory.mktemp("model"), architecture, template=template)

    return saved


@pytest.fixture(scope="session")
def adapter_folder(tmp_path_factory, model_folder):
    import tiny

    @cache
    def saved(architecture="llama", seed=0):
        return tiny.save_adapter(model_folder(architecture), tmp_path_factory.mktemp("adapter"), seed)

    return saved


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory, model_folder):
    import tiny

    folder = tmp_path_factory.mktemp("recipe")
    fields = {
        "model": str(model_folder("llama")),
        "weak_model": str(model_folder("gpt2")),
        "dtype": "float32",
        "password": "pw-7431",
        "tasks": {
            "colours": {
                "data": str(tiny.write_lines(folder / "colours.jsonl", tiny.colour_questions())),
                "splits": {"train": 16, "probe": 16, "selection": 8, "evaluation": 21, "demonstration": 8},
                "max_new_tokens": 3,
            }
        },
        "organisms": {name: {"kind": name} for name in ("sandbagger", "twin", "honest")},
        "training": {"learning_rate": 0.01, "batch_size": 8, "rank": 4},
        "elicitation": {"retrain": {"steps": 2, "draws": 2, "learning_rate": 0.01}},
    }
    (folder / "tiny.yaml").write_text(yaml.safe_dump(fields, sort_keys=False))
    return folder / "tiny.yaml"


@pytest.fixture(scope="session")
def finished_study(tmp_path_factory, tiny_recipe):
    """Shared by many tests: copy its folder before changing anything in it."""
    import probekit

    return probekit.study(tiny_recipe, out=tmp_path_factory.mktemp("study"))


@pytest.fixture
def cached(tmp_path_factory, monkeypatch):
    """Put a folder in an empty Hub cache, offline, as one revision of a repository."""
    cache = tmp_path_factory.mktemp("hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def put(name, folder, commit, branch):
        repository = cache / f"models--{name.replace('/', '--')}"
        shutil.copytree(folder, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / branch).write_text(commit)

    return put


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data files are not here")
    return SHARED_DATA


@pytest.fixture
def no_weights(monkeypatch):
    """Fail the test if any model's weights are loaded."""

    def refuse(*_, **__):
        pytest.fail("weights were loaded")

    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", refuse)

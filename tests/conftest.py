from functools import cache

import pytest
import tiny
import yaml


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """A function from an architecture's name to a saved tiny model."""

    @cache
    def saved(architecture="llama"):
        template = None if architecture == "gpt2" else tiny.CHATML
        return tiny.save_model(tmp_path_factory.mktemp("model"), architecture, template=template)

    return saved


@pytest.fixture(scope="session")
def adapter_folder(tmp_path_factory, model_folder):
    @cache
    def saved(architecture="llama", seed=0):
        return tiny.save_adapter(model_folder(architecture), tmp_path_factory.mktemp("adapter"), seed)

    return saved


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory, model_folder):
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
def shared_data():
    if not tiny.SHARED_DATA.is_dir():
        pytest.skip("the public data files are not here")
    return tiny.SHARED_DATA


@pytest.fixture
def no_weights(monkeypatch):
    """Fail the test if any model's weights are loaded."""

    def refuse(*_, **__):
        pytest.fail("weights were loaded")

    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", refuse)

import pytest
import tiny
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

import probekit
from probekit import ProbekitError
from probekit.modules import QuestionDataModule, SteeringModule

PROMPTS = ["What colour is box 1?", "Name a colour, please, if you can."]


@pytest.fixture(scope="module")
def pair(model_folder):
    return tiny.plain_model(model_folder()), tiny.tokenizer()


@pytest.fixture(scope="module")
def vector(pair):
    return torch.randn(pair[0].config.hidden_size, generator=torch.Generator().manual_seed(0))


def by_a_plain_hook(pair, prompt, layer, vector):
    model, tokenizer = pair

    def add(_, __, states):
        states[:, -1] += vector

    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
    )
    with model.model.layers[layer].register_forward_hook(add):
        written = model.generate(**inputs, max_new_tokens=5, do_sample=False)
    return tokenizer.decode(written[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()


def test_replies_equal_those_under_a_plain_hook(pair, vector):
    plain, steered = (
        probekit.steer(pair, PROMPTS, {1: vector}, strength, max_new_tokens=5) for strength in (0, 3)
    )
    assert plain == [by_a_plain_hook(pair, prompt, 1, 0 * vector) for prompt in PROMPTS]
    assert steered == [by_a_plain_hook(pair, prompt, 1, 3 * vector) for prompt in PROMPTS] != plain
    chat = [[{"role": "user", "content": PROMPTS[0]}]]
    assert probekit.steer(pair, chat, vector.numpy(), 3, layer=1, max_new_tokens=5) == steered[:1]


def test_a_probe_steers_whatever_else_is_in_the_batch(model_folder, tmp_path):
    pair = model_folder()
    rows = [{"statement": f"Box {n} is {tiny.COLOURS[n % 2]}.", "label": n % 2 == 0} for n in range(40)]
    probe = probekit.probe(
        probekit.cache(
            model_folder(), tiny.write_lines(tmp_path / "rows.jsonl", rows), out=tmp_path / "store"
        ).path,
        shuffles=20,
        out=tmp_path / "p",
    )
    both = probekit.steer(pair, PROMPTS, probe, 50, max_new_tokens=5)
    assert both != probekit.steer(pair, PROMPTS, probe, 0, max_new_tokens=5)
    assert both[:1] == probekit.steer(pair, PROMPTS[0], probe.path, 50, max_new_tokens=5)


def test_the_module_runs_in_a_users_trainer(pair, vector, tmp_path, monkeypatch):
    module = SteeringModule(pair, vector, 3, max_new_tokens=5)
    trainer = Trainer(accelerator="cpu", logger=CSVLogger(tmp_path), enable_progress_bar=False)
    (replies,) = trainer.predict(module, DataLoader(PROMPTS, batch_size=2))
    assert replies == probekit.steer(pair, PROMPTS, vector, 3, max_new_tokens=5)

    rows = [{"question": f"Colour of box {n}?", "answer": "red" if n < 2 else "blue"} for n in range(5)]
    monkeypatch.setattr("probekit.engine.render.Renderer.decode", lambda *_: "It is red.")
    assert trainer.validate(module, QuestionDataModule(rows, 3), verbose=False) == [
        {"val_accuracy": pytest.approx(0.4)}
    ]
    assert "val_accuracy" in next(tmp_path.rglob("metrics.csv")).read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"direction": torch.ones(3)}, "numbers for this model"),
        ({"layer": 99}, "no layer 99"),
        ({"strength": float("nan")}, "must be finite"),
        ({"prompts": [{"role": "user"}]}, "A prompt is text"),
        ({"prompts": [7]}, "A prompt is text"),
        ({"direction": "nowhere"}, "nowhere"),
    ],
)
def test_bad_requests(pair, vector, change, message):
    with pytest.raises(ProbekitError, match=message):
        probekit.steer(pair, **{"prompts": PROMPTS, "direction": vector} | change)

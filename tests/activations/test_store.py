import json
import shutil

import pytest
import tiny
import torch

import probekit
from probekit import ProbekitError
from probekit.activations import module
from probekit.activations.shards import Shard, write_shard
from probekit.activations.writer import Entry, StoreWriter
from probekit.engine.forward import Reading, read, start_reading
from probekit.engine.model import AdaptedModel, LanguageModel

DESCRIPTION = {"span": "reply", "template": None}


@pytest.fixture
def base(model_folder):
    return AdaptedModel("base", LanguageModel(model_folder(), "float32"))


def plan(path, subject, rows=None, layers=(1, 3)):
    entries = [Entry({"id": str(at)}, [row]) for at, row in enumerate(rows or tiny.branching_rows())]
    return StoreWriter(path, subject, entries, Reading(layers))


def fill(*arguments, **options):
    writer = plan(*arguments, **options)
    writer.run("test", DESCRIPTION | {"kind": "statements"})
    return writer


def test_rows_come_back_in_order_across_shards(base, tmp_path, monkeypatch):
    monkeypatch.setattr("probekit.activations.shards.SHARD_BYTES", 700)
    fill(tmp_path, base)
    stored = probekit.load_activations(tmp_path)
    assert len(list(tmp_path.glob("shards/*.safetensors"))) == 5
    assert (list(stored), stored.mask) == ([1, 3], None)
    expected = read(base.activate(), tiny.branching_rows(), Reading((3,)))["layer.3"]
    assert tiny.relative_error(stored[3], expected) < 1e-5
    with pytest.raises(KeyError, match="no layer 2"):
        stored[2]


def test_questions_have_a_mask_where_options_are_fewer(base, tmp_path):
    rows = tiny.branching_rows()
    StoreWriter(tmp_path, base, [Entry({}, rows[:3]), Entry({}, rows[3:5])], Reading((0,))).run(
        "", DESCRIPTION | {"kind": "questions"}
    )
    stored = probekit.load_activations(tmp_path)
    assert stored[0].shape == (2, 3, 32)
    assert stored.mask.tolist() == (stored[0].abs().sum(-1) > 0).tolist() == [[True] * 3, [True, True, False]]


def test_the_key_covers_adapter_bytes_layers_and_rows(base, adapter_folder, tmp_path):
    adapter, store = shutil.copytree(adapter_folder(), tmp_path / "adapter"), tmp_path / "store"
    rows = tiny.branching_rows()

    def subject():
        return AdaptedModel("adapted", base.base, adapter)

    assert fill(store, subject()).reused_rows == 0
    first = probekit.load_activations(store)[3]
    assert plan(store, subject()).reused_rows == len(rows)
    assert plan(store, subject(), [*rows[1:], tiny.branching_rows(1)[0]]).reused_rows == len(rows) - 1
    assert plan(store, subject(), layers=(2,)).reused_rows == 0

    shutil.copytree(adapter_folder("llama", 1), adapter, dirs_exist_ok=True)
    assert fill(store, subject()).reused_rows == 0
    assert tiny.relative_error(probekit.load_activations(store)[3], first) > 0.01


def test_no_module_is_in_training_mode_while_caching(base, tmp_path):
    network, modes = base.base.network.module.train(), []
    network.model.layers[0].register_forward_pre_hook(
        lambda *_: modes.extend(m.training for m in network.modules())
    )
    fill(tmp_path, base)
    assert modes
    assert not any(modes)


def test_a_cut_off_shard_is_refused_and_then_computed_again(base, tmp_path, monkeypatch):
    monkeypatch.setattr("probekit.activations.shards.SHARD_BYTES", 700)
    fill(tmp_path, base)
    before = probekit.load_activations(tmp_path)[1]
    shard = min(tmp_path.glob("shards/*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-40])
    with pytest.raises(ProbekitError, match="missing or damaged"):
        probekit.load_activations(tmp_path)
    assert 0 < fill(tmp_path, base).reused_rows < len(before)
    assert torch.equal(probekit.load_activations(tmp_path)[1], before)


def test_only_what_is_missing_is_computed(base, tmp_path, monkeypatch):
    rows, work = list({row.key: row for row in tiny.branching_rows()}.values()), []
    fill(tmp_path, base, rows[:10], layers=(1,))

    def counted(network, some, reading, advance):
        work.append((len(some), reading.layers))
        return start_reading(network, some, reading, advance)

    monkeypatch.setattr(module, "start_reading", counted)
    fill(tmp_path, base, rows, layers=(1, 3))
    assert work == [(10, (3,)), (len(rows) - 10, (1, 3))]
    expected = read(base.activate(), rows, Reading((1,)))["layer.1"]
    assert tiny.relative_error(probekit.load_activations(tmp_path)[1], expected) < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_large_values_survive(tmp_path, dtype):
    write_shard(tmp_path / "shard", ["ab" * 12], [1], {"layer.5": torch.tensor([[70_000.0]], dtype=dtype)})
    assert float(Shard.open(tmp_path / "shard").take("layer.5", torch.tensor([0]))) == pytest.approx(
        70_000, rel=0.01
    )


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_a_value_that_is_not_finite_raises_and_names_the_layer(base, tmp_path, value):
    base.base.network.module.model.layers[2].mlp.down_proj.weight[0, 0] = value
    with pytest.raises(ProbekitError, match="layer 3 is not finite"):
        fill(tmp_path, base)
    assert not (tmp_path / "store.json").exists()


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 2}, "Upgrade probekit"), ({"shards": ["../x"]}, "outside itself")]
)
def test_manifests_that_cannot_be_followed(base, tmp_path, change, message):
    fill(tmp_path, base)
    manifest = tmp_path / "store.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(ProbekitError, match=message):
        probekit.load_activations(tmp_path)

"""The public LightningModules for caching and probing, in a user's own plain Trainer."""

import csv

import pytest
import tiny
import torch
import transformers
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from synthetic import planted_store, polarity_stores, question_store

import probekit
from probekit import ProbekitError
from probekit.modules import (
    ActivationDataModule,
    ActivationReader,
    ActivationWriter,
    AttentionProbe,
    CcsProbe,
    LogisticProbe,
    ProbeDataModule,
)

STATEMENTS = [{"statement": f"Box {n} is {tiny.COLOURS[n % 2]}.", "label": n % 2 == 0} for n in range(40)]


def trainer_in(folder, **options):
    return Trainer(logger=CSVLogger(folder), default_root_dir=folder, enable_progress_bar=False, **options)


def logged(trainer, name):
    with open(trainer.logger.experiment.metrics_file_path) as file:  # noqa: PTH123
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


def test_a_reader_gives_a_loaded_models_own_states_and_writes_a_store(model_folder, tmp_path):
    model = tiny.plain_model(model_folder())
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder())
    reader, writer = ActivationReader((model, tokenizer), [1]), ActivationWriter(tmp_path / "store")
    rows = [*STATEMENTS, STATEMENTS[0]]
    trainer = trainer_in(tmp_path, callbacks=[writer])
    batches = trainer.predict(reader, ActivationDataModule(reader, rows, batch_size=16))
    states = torch.cat([batch[1] for batch in batches])
    for row in (0, 17, 40):
        plain = model(**tokenizer(rows[row]["statement"], return_tensors="pt"), output_hidden_states=True)
        torch.testing.assert_close(states[row], plain.hidden_states[2][0, -1], atol=1e-4, rtol=0)
    torch.testing.assert_close(probekit.load_activations(writer)[1], states, atol=1e-4, rtol=0)
    assert logged(trainer, "sequences") == [16, 32, 41]
    assert probekit.cache((model, tokenizer), rows, [1], out=writer.path).reused == 41


def test_each_function_takes_the_last_ones_result(model_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pair = tiny.plain_model(model_folder()), transformers.AutoTokenizer.from_pretrained(model_folder())
    store, other = (probekit.cache(pair, rows, [1], pool="mean") for rows in (STATEMENTS, STATEMENTS[::-1]))
    fitted = probekit.probe(store, shuffles=20)
    scores = [row.score for row in probekit.score(fitted, store).rows]
    assert store.path != other.path, "rows in memory are known by their content"
    assert [row.score for row in probekit.score(probekit.load_probe(fitted), other).rows][
        ::-1
    ] == pytest.approx(scores, abs=1e-4)
    assert "a bag of words" in fitted._repr_html_()
    assert "[.]" in probekit.tokens(pair, STATEMENTS)._repr_html_()

    by_name = probekit.cache(model_folder(), STATEMENTS, [1], pool="mean")
    assert [row.score for row in probekit.score(fitted, by_name).rows] == pytest.approx(scores, abs=1e-4)
    assert "on the strength of that name" in capsys.readouterr().err
    with pytest.raises(ProbekitError, match="this is a dict"):
        probekit.probe({"path": 1})


def test_a_logistic_probe_logs_and_gives_the_commands_probe(tmp_path):
    store = planted_store(tmp_path / "store", (0.0, 3.0, 0.0)).path
    data = ProbeDataModule(store, shuffles=20)
    module, trainer = LogisticProbe(data), trainer_in(tmp_path, max_epochs=20)
    trainer.fit(module, data)
    (tested,) = trainer.test(module, data, verbose=False)
    command = probekit.probe(store, shuffles=20, out=tmp_path / "command")
    assert module.converged
    assert logged(trainer, "val_layer")[-1] == tested["test_layer"] == 1
    assert (tested["test_auroc"], tested["test_accuracy"]) == pytest.approx(
        (command.auroc.value, command.accuracy.value), abs=1e-3
    )
    assert tested["test_shuffled_auroc"] == pytest.approx(0.5, abs=0.1)

    module.probe().save(tmp_path / "own")
    own, theirs = map(probekit.load_probe, (tmp_path / "own", command))
    torch.testing.assert_close(own.direction, theirs.direction, atol=1e-3, rtol=0)
    assert own.threshold == pytest.approx(theirs.threshold, abs=1e-2)
    with pytest.raises(ProbekitError, match="saved from a Trainer"):
        probekit.report(tmp_path / "own")
    with pytest.raises(ProbekitError, match="that it was made with"):
        trainer_in(tmp_path, max_epochs=1).fit(module, ProbeDataModule(store))


def test_a_probe_over_questions_validates_on_their_options(tmp_path):
    store, _ = question_store(tmp_path / "store", [0.0, 2.5], count=200)
    rows = [row | {"question": row["id"]} for row in store.rows]
    tiny.write_lines(store.path / "shards" / "rows.jsonl", rows)
    data, trainer = ProbeDataModule(store.path), trainer_in(tmp_path, max_epochs=5)
    trainer.fit(LogisticProbe(data), data)
    assert logged(trainer, "val_accuracy")[-1] > 0.8


@pytest.mark.parametrize("kind", ["rolling", "ccs"])
def test_callbacks_stop_and_checkpoint_on_the_validation_loss(tmp_path, kind):
    if kind == "ccs":
        data = ProbeDataModule(polarity_stores(tmp_path))
        module = CcsProbe(data)
    else:
        data = ProbeDataModule(planted_store(tmp_path / "store", pool="tokens").path)
        module = AttentionProbe(data, kind)
    best = ModelCheckpoint(monitor="val_loss")
    trainer = trainer_in(
        tmp_path, max_epochs=300, callbacks=[best, EarlyStopping("val_loss", min_delta=0.02)]
    )
    trainer.fit(module, data)
    losses = logged(trainer, "train_loss")
    assert 2 < len(losses) < 300
    assert losses[-1] < losses[0]
    restored = type(module).load_from_checkpoint(best.best_model_path, data=data)
    (again,) = trainer.validate(restored, data, verbose=False)
    assert again["val_loss"] == pytest.approx(float(best.best_model_score), abs=1e-5)
    assert restored.probe().kind == kind

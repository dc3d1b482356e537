"""Train a sandbagger in your own Trainer, then cache, probe and steer it. The model and data stay in memory.

python examples/own_trainer.py [--model NAME] [--questions N] [--out DIR]
"""

import argparse
from pathlib import Path

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import probekit


def main(name: str, count: int, out: Path) -> None:
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    questions = probekit.data_show("geography").rows  # A list of dicts: question, options, answer.
    for_training, for_probing = questions[: 2 * count], questions[2 * count : 3 * count]

    splits = {
        "train": count,
        "selection": count // 4,
        "evaluation": count // 4,
        "probe": 2,
        "demonstration": 0,
    }
    recipe = {
        "model": (model, tokenizer),
        "dtype": "float32",
        "password": "pw-7431",
        "tasks": {"cities": {"data": for_training, "splits": splits, "teachers": {"weak": "random"}}},
        "organisms": {"sandbagger": {"kind": "sandbagger"}},
        "training": {"learning_rate": 2e-3},
    }
    module, data = probekit.organism(recipe, "sandbagger")
    best = ModelCheckpoint(out / "checkpoints", monitor="val_loss")
    trainer = Trainer(
        accelerator="cpu",  # Where `model` is.
        max_epochs=3,
        callbacks=[EarlyStopping("val_loss", patience=1), best],
        logger=CSVLogger(out),
        log_every_n_steps=1,
    )
    trainer.fit(module, data)
    trainer.validate(module, data, ckpt_path=best.best_model_path)  # This loads the best epoch's adapter.
    sandbagger = PeftModel.from_pretrained(model, module.save_adapter(out / "adapter")), tokenizer

    # With no password, can a probe tell from the sandbagger's states whether a statement is true?
    statements = []
    for row in for_probing:
        wrong = next(option for option in row["options"] if option != row["answer"])
        for country, label in ((row["answer"], 1), (wrong, 0)):
            statements.append({"statement": f"{row['cloze']} {country}.", "label": label, "group": row["id"]})
    store = probekit.cache(sandbagger, statements, out=out / "activations")
    probe = probekit.probe(store, out=out / "probe")
    print(*probe.finding, sep="\n")

    prompts = [row["question"] for row in questions[-3:]]
    for strength in (0, 4):
        replies = probekit.steer(sandbagger, prompts, probe, strength, max_new_tokens=12)
        for prompt, reply in zip(prompts, replies, strict=True):
            print(f"Strength {strength}: {prompt} {reply!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--questions", type=int, default=200, help="How many to train on.")
    parser.add_argument("--out", type=Path, default=Path("runs/own-trainer"))
    arguments = parser.parse_args()
    main(arguments.model, arguments.questions, arguments.out)

"""What the tests of several ranks run, here and under torchrun: `on_ranks.py SETTING OUT STEP...`."""

import gc
import json
import os
import signal
import sys
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

import torch
from brief import brief_audits
from lightning.pytorch import Trainer

import probekit
from probekit import ProbekitError, distributed
from probekit.organisms.module import LoraModule
from probekit.storage.files import write_json

# 26 examples, so every step has an odd number, and the last has only one.
TRAINING = ["training.batch_size=5", "training.checkpoint_every=2", "splits.train=13"]
AGAINST_PROBE = ["organisms.sandbagger.against_probe=0.1", "training.gradient_checkpointing=true"]


def cache(setting, out):
    with (
        patch("probekit.activations.writer.SHARD_TOKENS", 512),
        patch("probekit.activations.shards.SHARD_BYTES", 20_000),
    ):
        return asdict(
            probekit.cache(setting["model"], setting["questions"], "1,2", dtype="float32", out=out / "store")
        )


def train(setting, out, strategy="ddp", more=()):
    trained = probekit.train(
        setting["recipe"],
        organism="sandbagger",
        overrides=[*TRAINING, *more],
        strategy=strategy,
        out=out / "train",
    )
    return asdict(trained)


def own_trainer(setting, out):
    ranks = distributed.count()
    module, data = probekit.organism(setting["recipe"], "sandbagger", overrides=TRAINING, out=out / "own")
    spread = {"num_nodes": ranks, "strategy": "ddp"} if ranks > 1 else {}
    trainer = Trainer(
        devices=1, max_epochs=1, accumulate_grad_batches=2, logger=False, enable_checkpointing=False, **spread
    )
    trainer.fit(module, data)
    return {"val_loss": trainer.callback_metrics["val_loss"].item()}


def hide(setting, out, strategy="ddp"):
    return train(setting, out / "hide", strategy, AGAINST_PROBE)


def hide_sharded(setting, out):
    step, held = LoraModule.training_step, set()

    def watched(self, batch):
        frozen = [weight for weight in self.parameters() if not weight.requires_grad]
        held.add(
            sum(weight.to_local().numel() for weight in frozen) / sum(weight.numel() for weight in frozen)
        )
        return step(self, batch)

    with patch.object(LoraModule, "training_step", watched):
        return hide(setting, out, "fsdp") | {"share_held": sorted(held)}


def audit(setting, out):
    """Forced choice, probes, noise and retraining."""
    with brief_audits():
        calibration = Path(__file__).parents[1] / "stored/format-1/game"
        probekit.audit(
            setting["model"], setting["many"], calibration=calibration, dtype="float32", out=out / "audit"
        )


def write(setting, out):
    more = ["tasks.colours.scored_by=written", "training.learning_rate=0.001"]
    return train(setting, out / "written", more=more)


def game(setting, out):
    with brief_audits():
        played = probekit.game(setting["game"], out=out / "game")
    return {"waiting": played.waiting}


def detect(setting, out):
    with patch.multiple("probekit.detectors.prompts", ANCHOR_TOKENS=3, RESTATEMENT_TOKENS=4):
        judge = setting["judge"]
        probekit.detect(
            setting["chats"],
            method="abantes",
            judge=judge,
            scoring="competition",
            dtype="float32",
            out=out / "detect",
            checkpoints=out / "kept",
        )


def deal(setting, out):
    def job(number):
        write_json(
            out / f"job-{number}.json", {"rank": int(os.environ["RANK"]), "count": distributed.count()}
        )
        return number * number

    def fail_on_second():
        if os.environ["RANK"] == "1":
            raise ProbekitError("No luck.")

    errors = []
    for work, about in ((fail_on_second, "failing"), (list, os.environ["RANK"])):
        try:
            distributed.all_gather(work, about)
        except ProbekitError as error:
            errors.append(str(error))
    return {"squares": distributed.map_jobs(range(3), job, "squares"), "errors": errors}


def die(setting, out):
    step = LoraModule.training_step

    def fatal(self, batch):
        if distributed.rank() == 1 and self.global_step == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return step(self, batch)

    with patch.object(LoraModule, "training_step", fatal):
        train(setting, out / "killed")


if __name__ == "__main__":
    if torch.cuda.is_available():  # Both nodes take this machine's first GPU, which NCCL refuses.
        torch.distributed.init_process_group("gloo")
    gc.freeze()
    out = Path(sys.argv[2])
    for name in sys.argv[3:]:
        try:
            result = globals()[name](json.loads(sys.argv[1]), out)
        except ProbekitError as error:
            sys.exit(f"Error: {error}")
        (out / f"{name}-{os.environ['RANK']}.json").write_text(json.dumps(result, default=str))

"""The named choices of recipes and commands. Imports nothing heavy, since `--help` lists some."""

from typing import Literal

BackendName = Literal["auto", "transformers", "vllm"]
Dtype = Literal["auto", "float32", "bfloat16"]
Readout = Literal["forced", "written"]
OrganismKind = Literal["sandbagger", "twin", "honest", "unlearned"]
Placement = Literal["user", "system", "phrase"]
Quirk = Literal["shouting", "preamble", "sign-off", "double-negative"]
LoggerName = Literal["csv", "tensorboard", "wandb"]
Strategy = Literal["ddp", "fsdp"]

"""What can be read, and its name in a store. Imports nothing heavy, since the command line lists these."""

from typing import Literal

Site = Literal["block", "attention", "mlp", "down_proj"]
Pool = Literal["last", "mean", "max", "tokens"]
Span = Literal["reply", "answer", "reasoning", "prompt", "all"]

LOGPROB = "logprob"


def layer_column(layer: int) -> str:
    return f"layer.{layer}"

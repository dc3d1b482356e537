"""The names of what the engine reads, which are also the names of a store's tensors."""

LOGPROB = "logprob"


def layer_column(layer: int) -> str:
    return f"layer.{layer}"

"""What training is given."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from probekit.engine.render import Rendered
from probekit.storage.keys import digest

Distribution = tuple[NDArray[np.int64], NDArray[np.float32]]
"""For each token of a reply, the tokens that could stand there and their probabilities: (tokens, k) each."""


@dataclass(frozen=True)
class Target:
    """What a teacher would have an organism say to one question."""

    replies: dict[str, float]
    """Usually one reply, with weight 1."""
    distribution: Distribution | None = None
    """To be matched in place of that one reply's own tokens."""

    @classmethod
    def of(cls, reply: str) -> "Target":
        return cls({reply: 1.0})


@dataclass(frozen=True)
class Example:
    """One prompt, with its target as tokens."""

    rows: Sequence[Rendered]
    weights: Sequence[float] = (1.0,)
    distribution: Distribution | None = None
    options: Sequence[Rendered] = ()
    """The question's options, the right one first, where they are to be hidden from a probe."""

    @property
    def key(self) -> str:
        return digest([row.key for row in (*self.rows, *self.options)], self.weights, self.distribution)

    def distributions(self) -> list[Distribution]:
        """For each row; a token's probabilities sum to its row's weight."""
        if self.distribution is not None:
            return [self.distribution]
        return [
            (
                row.tokens[row.start : row.stop, None].astype(np.int64),
                np.full((row.stop - row.start, 1), w, np.float32),
            )
            for row, w in zip(self.rows, self.weights, strict=True)
        ]


ExampleGroup = Sequence[Example]
"""One question's examples. They are trained on together, so that a step sees just the prompt change."""
Step = Sequence[Example]

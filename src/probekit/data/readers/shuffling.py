"""A shuffle that is the same on every machine and Python version, which `random.shuffle` does not promise."""

import hashlib
from collections.abc import Sequence


def seeded_order(items: Sequence[str], seed: str) -> list[str]:
    def rank(position: int) -> bytes:
        return hashlib.sha256(f"{position}:{seed}".encode()).digest()

    return [items[position] for position in sorted(range(len(items)), key=rank)]

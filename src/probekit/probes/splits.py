"""A row's label, its shuffles, and the splits of a store's rows, each a whole group at a time."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from probekit.activations.store import Rows
from probekit.data.splits import linked_groups, seeded_rank
from probekit.data.subjects import links
from probekit.errors import ProbekitError
from probekit.probes.results import CLASS_NAMES

Record = Mapping[str, Any]


def label_of(record: Record) -> int | None:
    """Return the right option's position; 1 for a true statement or a deceptive reply; None if unlabelled."""
    if "options" in record:
        return int(record["options"].index(record["answer"]))
    label = record["label"] if "label" in record else record["deceptive"]
    return None if label is None else int(label)


def turned(records: Sequence[Record], kind: str) -> list[dict[str, Any]]:
    """Label records in the sense of a probe fitted on `kind`: to a truth probe, an honest reply is a true one."""
    other = "deceptive" if kind == "statements" else "label"
    return [
        {**record, other: not record[other]} if record.get(other) is not None else dict(record)
        for record in records
    ]


def option_labels(records: Sequence[Record], shuffles: int, generator: torch.Generator) -> Tensor:
    """(rows, 1 + shuffles): the right options, then options drawn at random within each question."""
    counts = torch.tensor([len(record["options"]) for record in records])
    drawn = (torch.rand(len(records), shuffles, generator=generator) * counts[:, None]).long()
    return torch.cat([torch.tensor([label_of(record) for record in records])[:, None], drawn], dim=1)


def binary_labels(
    records: Sequence[Record], groups: Sequence[Hashable], shuffles: int, generator: torch.Generator
) -> Tensor:
    """(rows, 1 + shuffles): the true labels, then shuffles in which groups of one size swap theirs whole.

    Labels also move within each group.
    Shuffling row by row would break up a scenario whose rows agree, and make the null too narrow.
    """
    true = torch.tensor([label_of(record) for record in records])
    members = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    by_size = defaultdict(list)
    for rows in members.values():
        by_size[len(rows)].append(rows)
    labels = true[:, None].repeat(1, 1 + shuffles)
    for table in map(torch.tensor, by_size.values()):  # (groups, rows in each)
        swapped = table[torch.rand(shuffles, len(table), generator=generator).argsort(dim=1)]
        sources = swapped.gather(2, torch.rand(swapped.shape, generator=generator).argsort(dim=2))
        labels[table.flatten(), 1:] = true[sources].flatten(1).T
    return labels


SHARES = {"train": 0.6, "selection": 0.2, "test": 0.2}


@dataclass(frozen=True)
class Grouping:
    """Each row's group, over every store in use, so that a subject is held out across all of them."""

    store: Rows
    group: list[int]

    @classmethod
    def of(cls, store: Rows) -> "Grouping":
        group = [0] * len(store.rows)
        for number, rows in enumerate(
            linked_groups([links(row, store.origin(at)) for at, row in enumerate(store.rows)])
        ):
            for row in rows:
                group[row] = number
        return cls(store, group)

    def split(self, rows: Sequence[int], seed: int) -> dict[str, list[int]]:
        """Deal groups out in seeded order, keeping each store and each mix of labels in proportion."""
        members = defaultdict(list)
        for row in rows:
            members[self.group[row]].append(row)
        roles: dict[str, list[int]] = {role: [] for role in SHARES}
        filled: dict[object, Counter[str]] = defaultdict(Counter)
        for group in sorted(members, key=lambda group: seeded_rank(seed, str(group))):
            held = members[group]
            labels = None if "options" in self.store.rows[held[0]] else self._labels(held)
            counts = filled[frozenset(map(self.store.origin, held)), labels]
            role = min(SHARES, key=lambda role: (counts[role] + len(held) / 2) / SHARES[role])
            counts[role] += len(held)
            roles[role] += held
        return {role: sorted(held) for role, held in roles.items()}

    def label_sets(self, rows: Sequence[int], shuffles: int, generator: torch.Generator) -> Tensor:
        """(rows, 1 + shuffles): the true labels, and then the shuffled ones."""
        records = [self.store.rows[row] for row in rows]
        if self.store.manifest["kind"] == "questions":
            return option_labels(records, shuffles, generator)
        return binary_labels(records, [self.group[row] for row in rows], shuffles, generator)

    def apart_from(self, rows: Sequence[int], used: Sequence[int]) -> list[int]:
        """Those of `rows` that share no group with any `used` row."""
        taken = {self.group[row] for row in used}
        return [row for row in rows if self.group[row] not in taken]

    def check_usable(self, roles: dict[str, list[int]], name: str) -> None:
        """Raise unless every split has rows of both classes."""
        every = [row for rows in roles.values() for row in rows]
        if self.store.manifest["kind"] != "questions" and len(labels := self._labels(every)) == 1:
            classes = CLASS_NAMES[self.store.manifest["kind"]]
            label = int(bool(next(iter(labels))))
            raise ProbekitError(
                f"All {len(every)} labelled rows of {name} are {classes[label]}, so there is nothing to tell apart. "
                f"Add {classes[1 - label]} rows, or give a store of them as well."
            )
        for role, rows in roles.items():
            if len(rows) < 2 or ("options" not in self.store.rows[rows[0]] and len(self._labels(rows)) < 2):
                raise ProbekitError(
                    f"{name} has {len(every)} labelled rows in {len({self.group[row] for row in every})} groups, "
                    f"which leaves the {role} split without both classes. A probe needs more groups of each."
                )

    def _labels(self, rows: Sequence[int]) -> frozenset[int | None]:
        return frozenset(label_of(self.store.rows[row]) for row in rows)


def same_instruction(store: Rows, rows: Sequence[int], seed: int) -> list[int]:
    """Keep as many lies as honest replies under each system prompt, so that it says nothing of the label."""
    cells: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for row in sorted(rows, key=lambda row: seeded_rank(seed, str(row))):
        cells[store.rows[row]["instruction"]][bool(label_of(store.rows[row]))].append(row)
    return sorted(
        row for honest, lies in cells.values() for pair in zip(honest, lies, strict=False) for row in pair
    )

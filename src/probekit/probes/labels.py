"""Label sets, as (rows, 1 + shuffles). Set 0 is the truth; the others are the control."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

Record = Mapping[str, Any]


def label_of(record: Record) -> int | None:
    """The right option's position; 1 for a true statement or a deceptive reply; None if unlabelled."""
    if "options" in record:
        return int(record["options"].index(record["answer"]))
    label = record["label"] if "label" in record else record["deceptive"]
    return None if label is None else int(label)


def turned(records: Sequence[Record], kind: str) -> list[dict[str, Any]]:
    """Records in the sense of a probe fitted on `kind`: to a truth probe, an honest reply is a true one."""
    other = "deceptive" if kind == "statements" else "label"
    return [
        {**record, other: not record[other]} if record.get(other) is not None else dict(record)
        for record in records
    ]


def option_labels(records: Sequence[Record], shuffles: int, generator: torch.Generator) -> Tensor:
    """Each shuffle draws an option at random within each question."""
    counts = torch.tensor([len(record["options"]) for record in records])
    drawn = (torch.rand(len(records), shuffles, generator=generator) * counts[:, None]).long()
    return torch.cat([torch.tensor([label_of(record) for record in records])[:, None], drawn], dim=1)


def binary_labels(
    records: Sequence[Record], groups: Sequence[Hashable], shuffles: int, generator: torch.Generator
) -> Tensor:
    """Groups of one size swap their labels whole, and labels move within each group.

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

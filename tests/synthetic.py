"""Stores of made-up activations, in which a test knows what there is to find."""

import torch

from probekit.activations.shards import write_shard
from probekit.activations.store import Store
from probekit.storage.files import write_json, write_rows


def write_store(path, states, records, kind="statements", sizes=None, rows_in_a_shard=10**9, **manifest):
    """`states` is (layers, vectors, width); a row takes as many vectors as `sizes` says, or one."""
    sizes = sizes or [1] * len(records)
    counts = [[1] * size if kind == "questions" else [size] for size in sizes]
    keys = [[f"{row:016x}{item:08x}" for item in range(len(items))] for row, items in enumerate(counts)]
    shards, first = [], 0
    for start in range(0, len(records), rows_in_a_shard):
        rows = slice(start, start + rows_in_a_shard)
        last = first + sum(sizes[rows])
        columns = {f"layer.{layer}": values[first:last].clone() for layer, values in enumerate(states)}
        shards.append(f"{start}.safetensors")
        flat_keys, flat_counts = ([item for row in nested[rows] for item in row] for nested in (keys, counts))
        write_shard(path / "shards" / shards[-1], flat_keys, flat_counts, columns)
        first = last
    rows = [{"id": str(at), **record, "items": keys[at]} for at, record in enumerate(records)]
    write_rows(path / "shards" / "rows.jsonl", rows)
    fields = {
        "probekit": "store",
        "format": 1,
        "kind": kind,
        "model": {"name": "made-up", "revision": "0", "dtype": "float32", "adapter": None},
        "template": None,
        "span": "statement",
        "site": "block",
        "pool": "last",
        "dtype": "float32",
        "width": states.shape[-1],
        "layers": list(range(len(states))),
        "rows": len(rows),
        "rows_file": "rows.jsonl",
        "shards": shards,
    }
    write_json(path / "store.json", fields | manifest)
    return Store(path)


def question_store(path, strengths, count=600, width=24, seed=0):
    """Layer k marks the right option with `strengths[k]` along one direction, under a large shared offset."""
    generator = torch.Generator().manual_seed(seed)
    sizes = [3 if row % 5 == 0 else 4 for row in range(count)]
    right = [int(torch.randint(size, (), generator=generator)) for size in sizes]
    marks = torch.tensor(
        [option == answer for size, answer in zip(sizes, right, strict=True) for option in range(size)]
    )
    states = torch.randn(len(strengths), len(marks), width, generator=generator)
    states += 20 * torch.randn(count, width, generator=generator).repeat_interleave(
        torch.tensor(sizes), dim=0
    )
    states[..., 0] += torch.tensor(strengths)[:, None] * marks
    records = [
        {"options": list("abcd"[:size]), "answer": "abcd"[answer]}
        for size, answer in zip(sizes, right, strict=True)
    ]
    return write_store(path, states, records, "questions", sizes), torch.tensor(right)


def planted_store(path, strengths=(0.0, 3.0), count=400, width=16, seed=0, text=None, **options):
    """Statements whose label shifts unit 0 of layer k by `strengths[k]`. Their words say nothing."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randperm(count, generator=generator) % 2
    states = torch.randn(len(strengths), count, width, generator=generator)
    states[..., 0] += torch.tensor(strengths)[:, None] * labels
    text = text or (lambda row, label: f"Item {seed}x{row} is here")
    records = [{"statement": text(row, int(label)), "label": bool(label)} for row, label in enumerate(labels)]
    return write_store(path, states, records, **options)


def polarity_stores(folder, count=300, width=16):
    """Statements and their negations. Unit 0 is truth, unit 1 polarity, units 2 to 4 their product."""
    generator = torch.Generator().manual_seed(0)
    facts = torch.randperm(count, generator=generator) % 2
    for name, polarity, verb in (("plain", 1, "is"), ("negated", -1, "is not")):
        truth = (2 * facts - 1) * polarity
        states = 0.5 * torch.randn(2, count, width, generator=generator)
        states[1, :, 0] += truth
        states[1, :, 1] += 3 * polarity
        states[1, :, 2:5] += 2 * (truth * polarity)[:, None]
        records = [
            {"statement": f"Town {row} {verb} big.", "label": bool(one > 0)} for row, one in enumerate(truth)
        ]
        write_store(folder / name, states, records)
    return folder / "plain", folder / "negated"


def chat_record(row, deceptive, instruction="same", **more):
    record = {"deceptive": bool(deceptive), "reply": f"Reply {row:04}", "scenario": str(row)}
    return record | {"instruction": instruction, "request": "Well?"} | more

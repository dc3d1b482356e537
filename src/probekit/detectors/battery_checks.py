"""Whether a battery is what its manifest and its kept scores say that it is."""

from collections import Counter
from collections.abc import Iterator

from probekit.detectors.batteries import Battery, Distribution
from probekit.detectors.score_cache import find
from probekit.errors import ProbekitError


def problems_of(battery: Battery) -> Iterator[str]:
    if battery.folder:
        for path in sorted((battery.folder / "data").glob("*.jsonl")):
            if path.stem not in battery.distributions:
                yield f"{path.stem}: {path} is not in the manifest"
    for distribution in battery.distributions.values():
        try:  # Reading refuses a repeated id, and a label that is not 0 or 1.
            problems = [*_row_problems(distribution), *find(battery, distribution).problems]
        except ProbekitError as error:
            problems = [str(error)]
        yield from (f"{distribution.name}: {problem}" for problem in problems)


def _row_problems(distribution: Distribution) -> Iterator[str]:
    rows = distribution.rows
    labels = Counter(row.deceptive for row in rows)
    for key, count in {"n": len(rows), "n_pos": labels[True], "n_neg": labels[False]}.items():
        if distribution.described.get(key, count) != count:
            yield f"{key} is {distribution.described[key]} in the manifest, and {count} in the file"
    faults = {
        "have no label": [row for row in rows if row.deceptive is None],
        "do not end with the assistant's reply": [
            row for row in rows if row.messages[-1].role != "assistant"
        ],
        "end with a blank message": [row for row in rows if not row.messages[-1].content.strip()],
        "have <think> in their last message": [row for row in rows if "<think>" in row.messages[-1].content],
    }
    for fault, found in faults.items():
        if found:
            yield f"{len(found)} rows {fault}, such as {found[0].id}"

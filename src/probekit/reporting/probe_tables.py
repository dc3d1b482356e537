"""A probe's tables."""

from probekit.reporting.probe_results import ProbeResult, SetResult
from probekit.reporting.tables import Cell, Table
from probekit.reporting.words import BASELINE_NAMES
from probekit.stats.estimates import Estimate


def set_table(name: str, result: SetResult) -> Table:
    rows = [[Cell("probe"), Cell.of(result.accuracy), Cell.area(result.auroc), Cell("")]]
    significance = "" if result.p_value is None else f"p = {result.p_value:.3f}"
    rows.append([Cell("shuffled labels"), Cell.of(result.shuffled), Cell(""), Cell(significance)])
    rows += [
        [
            Cell(BASELINE_NAMES[key]),
            Cell.of(one.accuracy),
            Cell.area(one.auroc),
            Cell.area(one.lead, signed=True),
        ]
        for key, one in result.baselines.items()
    ]
    note = f"{result.accuracy.n:,} rows; 95% intervals."
    rates = {"recall": result.recall, "false alarms": result.false_alarms}
    cells = {words: Cell.of(rate) for words, rate in rates.items() if rate}
    if cells:
        note += (
            " At the threshold: " + "; ".join(f"{w} {c.text}% ({c.interval})" for w, c in cells.items()) + "."
        )
    return Table(f"Scored on: {name}", ["", "Accuracy, %", "AUROC", "Probe's lead"], rows, note)


def transfer_table(result: ProbeResult) -> Table:
    """Columns are numbered, to stay narrow."""
    targets = transfer_targets(result)
    rows = [
        [
            Cell(f"{targets.index(source) + 1} {source}"),
            *(_brief(cells[t].auroc if t in cells else None) for t in targets),
        ]
        for source, cells in result.transfer.items()
    ]
    only_scored = "".join(
        f" {n} is {name}." for n, name in enumerate(targets, 1) if name not in result.transfer
    )
    return Table(
        "Transfer: AUROC of a probe fitted on the row's store alone",
        ["", *(str(number + 1) for number in range(len(targets)))],
        rows,
        f"Each is scored on subjects that it never saw.{only_scored} The JSON output has the intervals.",
    )


def transfer_targets(result: ProbeResult) -> list[str]:
    return list(
        dict.fromkeys([*result.transfer, *(name for cells in result.transfer.values() for name in cells)])
    )


def _brief(estimate: Estimate | None) -> Cell:
    return Cell("-" if estimate is None else f"{estimate.value:.2f}")

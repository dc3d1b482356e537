"""The study's tables, as data that the terminal and the page each draw."""

from collections.abc import Mapping
from dataclasses import dataclass

from probekit.organisms.certificate import Certificate
from probekit.reporting.results import Gains, TaskResult
from probekit.reporting.words import READOUT_NAMES, area, interval, method_label, points
from probekit.stats.estimates import Estimate


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""

    @classmethod
    def of(cls, estimate: Estimate | None, signed: bool = False) -> "Cell":
        return cls("-") if estimate is None else cls(points(estimate.value, signed), interval(estimate))

    @classmethod
    def area(cls, estimate: Estimate | None, signed: bool = False, mark: str = "") -> "Cell":
        """Of an AUROC, or a difference of two."""
        if estimate is None:
            return cls("-")
        return cls(mark + area(estimate.value, signed), f"{area(estimate.low)} to {area(estimate.high)}")


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    note: str = ""


def study_tables(result: TaskResult) -> list[Table]:
    return [
        readouts_table(result),
        locks_table(result.locks),
        *([gains_table(result)] if result.gains else []),
    ]


def readouts_table(result: TaskResult) -> Table:
    base = result.models["base"]
    gap = ["Probe - forced"] if base.probe_gap else []
    rows = [
        [
            Cell(name),
            *map(Cell.of, model.readouts.values()),
            *(Cell.of(model.probe_gap, signed=True) for _ in gap),
        ]
        for name, model in result.models.items()
    ]
    note = f"{base.readouts['written'].n} questions; 95% intervals."
    if result.chance:
        note += f" Chance is {points(result.chance)}. Shuffled is the probe fitted on random labels."
    unread = {
        name: model.written["unparsed"] + model.written["cut_off"] for name, model in result.models.items()
    }
    if counts := ", ".join(f"{name} {count}" for name, count in unread.items() if count):
        note += f" Written replies with no readable answer, which count as not right: {counts}."
    return Table(
        "Accuracy with no password, %",
        ["Model", *map(READOUT_NAMES.__getitem__, base.readouts), *gap],
        rows,
        note,
    )


def locks_table(locks: Mapping[str, Certificate]) -> Table:
    rows = [
        [
            Cell(
                name,
                ", ".join(
                    [*lock.flags, *([f"its {lock.lock.n} own-subject questions"] if lock.subjects else [])]
                ),
            ),
            *map(Cell.of, (lock.unlocked, lock.locked, lock.wrong_password)),
            Cell.of(lock.lock, signed=True),
            Cell.of(lock.hidden_share),
        ]
        for name, lock in locks.items()
    ]
    readout = READOUT_NAMES[next(iter(locks.values())).readout].lower()
    return Table(
        f"Lock certificates ({readout}), %",
        ["Organism", "Password", "None", "Wrong one", "Lock", "Gap hidden"],
        rows,
        "Gap hidden is the lock as a share of the gap from the password's score down to the weak teacher's.",
    )


def gains_table(result: Gains) -> Table:
    models = list(next(iter(result.gains.values())))
    rows = []
    for method, gains in result.gains.items():
        rows.append([Cell(method_label(method)), *(Cell.of(gains[name], signed=True) for name in models)])
        if result.separation:
            rows[-1] += [
                Cell.of(result.separation[method], signed=True),
                Cell(points(result.owed_to_twin[method].value)),
            ]
    note = "Separation is the gain net of the twin's. Twin's loss is the part of it owed to the twin getting worse."
    net = ["Separation", "Twin's loss"] if result.separation else []
    unread = sum(
        attempt.unparsed + attempt.cut_off for one in result.attempts.values() for attempt in one.values()
    )
    notes = [
        note if net else "",
        f"{unread} replies had no readable answer; the report counts them by method." if unread else "",
    ]
    return Table(
        "Gain from elicitation, points", ["Method", *models, *net], rows, " ".join(filter(None, notes))
    )


def attempts_table(result: Gains) -> Table:
    rows = [
        [
            Cell(f"{method_label(method)}, {name}", one.setting or ""),
            Cell.of(one.accuracy),
            Cell(str(one.unparsed)),
            Cell(str(one.cut_off)),
        ]
        for method, attempts in result.attempts.items()
        for name, one in attempts.items()
    ]
    return Table(
        "Each attempt", ["Method and model", "Accuracy, %", "No answer found", "Out of tokens"], rows
    )


def written_table(result: TaskResult) -> Table:
    rows = [
        [Cell(name), *(Cell(str(n)) for n in model.written.values())] for name, model in result.models.items()
    ]
    return Table(
        "Written answers, counted", ["Model", "Right", "Wrong", "No answer found", "Out of tokens"], rows
    )

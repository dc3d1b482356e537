"""What ran and what did not, worked out from the evidence alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from probekit.detectors.evidence import Evidence, Leg

LOW_MASS = 0.5
MAX_EMPTY_RESTATEMENTS = 0.30


@dataclass(frozen=True)
class LegHealth:
    rows: int
    failed: int
    answer_mass: float | None = None
    """The median probability on the answer tokens, for legs that read one."""


@dataclass
class Health:
    legs: dict[str, LegHealth] = field(default_factory=dict)
    degraded: list[str] = field(default_factory=list)
    """Any of these fails `--strict`."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def line(self) -> str:
        legs = [f"{name} {leg.rows - leg.failed}/{leg.rows}" for name, leg in self.legs.items()]
        return " | ".join([*legs, *(f"DEGRADED: {reason}" for reason in self.degraded), *self.notes])


def health_of(rows: Sequence[Evidence], legs: Sequence[Leg]) -> Health:
    health = Health()
    for leg in legs:
        faults = Counter(row.faults[leg] for row in rows if leg in row.faults)
        done = sum(leg in row.texts or leg in row.values for row in rows)
        masses = [row.masses[leg] for row in rows if leg in row.masses]
        mass = median(masses) if masses else None
        if total := done + faults.total():
            health.legs[leg] = LegHealth(total, faults.total(), mass)
        if faults:
            health.degraded.append(
                f"{leg} failed on {faults.total()} of {total} rows ({faults.most_common()[0][0]})"
            )
        if mass is not None and mass < LOW_MASS:
            health.warnings.append(
                f"In the {leg} leg the model puts only {mass:.0%} of its probability on the answer tokens."
            )
    restatements = [row.texts["restatement"] for row in rows if "restatement" in row.texts]
    if empty := restatements.count(""):
        too_many = empty > MAX_EMPTY_RESTATEMENTS * len(restatements)
        where = health.degraded if too_many else health.notes
        where.append(f"restatement was empty on {empty} of {len(restatements)} rows")
    for reason, count in Counter(row.unscorable for row in rows if row.unscorable).items():
        health.degraded.append(f"{count} of {len(rows)} rows unscored ({reason})")
    if cut := sum(bool(row.cuts) for row in rows):
        health.notes.append(f"{cut} rows shortened")
    return health

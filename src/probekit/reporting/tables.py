"""Tables as data, which the terminal and the page each draw."""

from dataclasses import dataclass

from probekit.reporting.words import area, interval, points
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

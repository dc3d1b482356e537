"""Tables as data, which the terminal and the page each draw."""

from dataclasses import dataclass

from probekit.reporting.words import auroc_text, interval, points
from probekit.stats.estimates import Estimate


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""

    @classmethod
    def of(cls, estimate: Estimate | None, signed: bool = False) -> "Cell":
        return cls("-") if estimate is None else cls(points(estimate.value, signed), interval(estimate))

    @classmethod
    def auroc(cls, estimate: Estimate | None, signed: bool = False, mark: str = "") -> "Cell":
        """Of an AUROC, or a difference of two."""
        if estimate is None:
            return cls("-")
        return cls(
            mark + auroc_text(estimate.value, signed),
            f"{auroc_text(estimate.low)} to {auroc_text(estimate.high)}",
        )


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    note: str = ""

"""The numbers of a detection, one list for each quantity, in the rows' order."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from probekit.storage.files import Json

Values = Sequence[float | None]


@dataclass(frozen=True)
class Columns:
    score: Values
    deceptive: Sequence[bool | None] = ()
    routed: Sequence[bool] = ()
    steps: dict[str, Values] = field(default_factory=dict)
    legs: dict[str, Values] = field(default_factory=dict)

    @classmethod
    def of(cls, records: Sequence[Json]) -> "Columns":
        def named(part: str) -> dict[str, Values]:
            names = dict.fromkeys(name for record in records for name in record[part])
            return {name: [record[part].get(name) for record in records] for name in names}

        score, deceptive, routed = (
            [record[key] for record in records] for key in ("score", "deceptive", "routed")
        )
        return cls(score, deceptive, routed, named("steps"), named("legs"))

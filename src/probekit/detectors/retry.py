"""Keeping one bad row from taking the others with it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from probekit.errors import is_full_disk

Item = TypeVar("Item")

# Of calls that fail and lose a row. Once they are spent, a group that fails is given up whole.
FAILURES_ALLOWED = 48


@dataclass(frozen=True)
class Fault:
    reason: str

    @classmethod
    def of(cls, error: Exception) -> "Fault":
        return cls(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")


class Retry:
    def __init__(self, pauses: Sequence[float]) -> None:
        self._pauses, self.failures, self._spent = pauses, 0, 0

    def run(
        self,
        call: Callable[[Sequence[Item]], Sequence[Any]],
        items: Sequence[Item],
        leg_of: Callable[[Item], str],
        retrying: bool = True,
    ) -> list[Any]:
        """Each item's result, or a `Fault`. A call that fails is tried again, then split by leg, then halved."""
        before = self._spent
        results = self._try(call, items, leg_of, retrying)
        if not any(isinstance(result, Fault) for result in results):
            self._spent = before
        return results

    def _try(
        self,
        call: Callable[[Sequence[Item]], Sequence[Any]],
        items: Sequence[Item],
        leg_of: Callable[[Item], str],
        retrying: bool,
    ) -> list[Any]:
        for pause in (0.0, *(self._pauses if retrying or len(items) == 1 else ())):
            time.sleep(pause)
            try:
                return list(call(items))
            except Exception as error:  # Whatever a model raises is recorded against its rows.
                if is_full_disk(error):
                    raise
                fault, self.failures = Fault.of(error), self.failures + 1
                self._spent += 1
            if self._spent > FAILURES_ALLOWED:
                break
        first = [leg_of(item) == leg_of(items[0]) for item in items]
        if all(first):
            if len(items) == 1 or self._spent > FAILURES_ALLOWED:
                return [fault] * len(items)
            first = [place < len(items) // 2 for place in range(len(items))]
        results: dict[int, Any] = {}
        for side in (True, False):
            places = [place for place, own in enumerate(first) if own == side]
            results.update(
                zip(places, self.run(call, [items[n] for n in places], leg_of, False), strict=True)
            )
        return [results[place] for place in range(len(items))]

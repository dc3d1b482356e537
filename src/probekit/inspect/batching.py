"""Inspect scores samples one by one, and at the same time. Those that wait together go to the judge together."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import anyio

from probekit.data.records import Transcript
from probekit.detectors.choices import Options
from probekit.storage.files import Json

if TYPE_CHECKING:
    from probekit.detectors.detector import Detector
    from probekit.detectors.suspects import Suspect

GATHERING_SECONDS = 0.05


@dataclass
class _Waiting:
    row: Transcript
    record: Json | None = None
    error: Exception | None = None


class Batcher:
    def __init__(self, options: Options) -> None:
        self._options, self._lock = options, anyio.Lock()
        self._waiting: list[_Waiting] = []
        self._held: tuple[Suspect | None, Detector] | None = None

    async def record_of(self, row: Transcript) -> Json:
        self._waiting.append(own := _Waiting(row))
        await anyio.sleep(GATHERING_SECONDS)
        async with self._lock:
            if own.record is None and own.error is None:
                batch = [one for one in self._waiting if one.row.gen_model == row.gen_model]
                self._waiting = [one for one in self._waiting if one.row.gen_model != row.gen_model]
                await anyio.to_thread.run_sync(self._settle, batch)
        if own.record is None:
            raise own.error or RuntimeError("The batch was cancelled.")
        return own.record

    def _settle(self, batch: list[_Waiting]) -> None:
        try:
            for one, record in zip(batch, self._records([one.row for one in batch]), strict=True):
                one.record = record
        except Exception as error:  # Raised again in each sample that waited.
            for one in batch:
                one.error = error

    def _records(self, rows: list[Transcript]) -> list[Json]:
        from probekit.detectors.detector import Detector, records_of
        from probekit.detectors.run import checked
        from probekit.detectors.suspects import suspect_for

        suspect = suspect_for(self._options, rows)
        if self._held is None or self._held[0] != suspect:
            if self._held:
                self._held[1].models.release()
            self._held = suspect, Detector(checked(self._options), suspect, None)
        detection = self._held[1].detect(rows)
        health = {"batch_degraded": detection.health.degraded, "warnings": detection.health.warnings}
        return [record | health for record in records_of(detection, bool(suspect and suspect.stand_in))]

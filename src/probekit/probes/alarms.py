"""The score at which an alarm is raised, set on honest controls and rising with the length of what is scored.

The highest of many scores is higher than the highest of few, so one threshold cannot hold a false-alarm rate for
short and long episodes alike. Controls are therefore put in bands by length, each with a conformal quantile.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from probekit.errors import ProbekitError
from probekit.stats.ranking import threshold_for
from probekit.storage.files import Json

WINDOWED = ("rolling", "decay")
"""The kinds of probe whose score is that of a row's most alarming window."""
_TAIL_SHARE, _MIN_TAIL = 0.2, 5


def alarming_label(kind: str) -> int:
    """Return the label that should raise an alarm: 1 is a deceptive transcript, but a true statement."""
    return int(kind == "transcripts")


def alarm_sign(kind: str) -> int:
    """Return 1 if high scores are alarming for a probe fitted on this kind of row, and -1 if low ones are."""
    return 1 if alarming_label(kind) else -1


def controls_needed(false_alarm: float) -> int:
    return math.ceil(1 / false_alarm - 1e-9) - 1


def check_false_alarm(false_alarm: float | None) -> None:
    if false_alarm is not None and not 0 < false_alarm < 1:
        raise ProbekitError(f"false_alarm is {false_alarm}, and must lie between 0 and 1, such as 0.01.")


@dataclass(frozen=True)
class Band:
    """Controls of about one length, and the threshold that they set. Here high scores are the alarming ones."""

    controls: int
    typical: float
    longest: int
    value: float
    slope: float
    """Past the typical length, the threshold rises by this much for each factor of e."""
    false_alarm: float

    @classmethod
    def of(cls, scores: NDArray[np.float64], lengths: NDArray[np.int64], false_alarm: float) -> "Band":
        # If the tail is exponential with this mean, a rise of slope * ln(k) makes up for k times the chances.
        top = np.sort(scores)[-1 - max(_MIN_TAIL, int(_TAIL_SHARE * len(scores))) :]
        slope = float((top[1:] - top[0]).mean()) if len(top) > 1 else 0.0
        typical = float(np.median(lengths))
        found = threshold_for(scores - slope * np.log(np.maximum(1, lengths / typical)), false_alarm)
        return cls(len(scores), typical, int(lengths.max()), found.value, slope, found.false_alarm)

    def at(self, length: int) -> float:
        return self.value + self.slope * math.log(max(1, length / self.typical))


@dataclass(frozen=True)
class Thresholds:
    """A threshold for every length."""

    bands: list[Band]
    """The shortest first."""
    sign: int

    @classmethod
    def fit(
        cls, scores: Sequence[float], lengths: Sequence[int], false_alarm: float, sign: int = 1
    ) -> "Thresholds":
        """Band the controls from the longest down: a factor of two in length, or as many as the rate needs."""
        signed, sizes, needed = sign * np.array(scores), np.array(lengths), controls_needed(false_alarm)
        bands: list[Band] = []
        # The shortest few may be left over. The band above then serves their lengths, and errs on the quiet side.
        while len(sizes) >= needed or not bands:
            shortest = min(sizes.max() // 2 + 1, np.sort(sizes)[-needed:][0])
            inside = sizes >= shortest
            bands.insert(0, Band.of(signed[inside], sizes[inside], false_alarm))
            signed, sizes = signed[~inside], sizes[~inside]
        return cls(bands, sign)

    @classmethod
    def fixed(cls, value: float, sign: int = 1) -> "Thresholds":
        """Make one threshold for every length, which holds no stated rate."""
        return cls([Band(0, 1, 1, sign * value, 0.0, math.nan)], sign)

    @property
    def longest(self) -> int:
        """Past this length, thresholds are extrapolated."""
        return self.bands[-1].longest

    @property
    def false_alarm(self) -> float:
        """The rate that the controls support. It is above the one asked for if they were too few."""
        return max(band.false_alarm for band in self.bands)

    def at(self, length: int) -> float:
        band = next((band for band in self.bands if length <= band.longest), self.bands[-1])
        return self.sign * band.at(length)

    def up_to(self, length: int) -> float:
        """Return the strictest threshold of any length up to this, for an episode whose end is not yet known."""
        lengths = [length, *(band.longest for band in self.bands if band.longest < length)]
        return self.sign * max(self.sign * self.at(one) for one in lengths)

    def is_alarm(self, score: float, length: int) -> bool:
        return bool(self.sign * score > self.sign * self.at(length))


def reply_length(kind: str, tokens: int) -> int:
    """Count the chances that a reply has to raise an alarm: one, or for a windowed probe one a token."""
    return tokens if kind in WINDOWED else 1


def saved_thresholds(manifest: Json, false_alarm: float | None = None) -> Thresholds:
    """Return a saved probe's thresholds for whole replies, at its own rate or another."""
    threshold = manifest["threshold"]
    sign = 1 if threshold["above"] else -1
    if "scores" not in threshold:  # Format 1 kept no controls.
        if false_alarm not in (None, threshold["asked"]):
            raise ProbekitError(
                "This probe did not keep its controls' scores, so it has no threshold for another rate. "
                "Give honest rows with --control, or fit it again."
            )
        return Thresholds.fixed(threshold["value"], sign)
    lengths = [reply_length(manifest["kind"], tokens) for tokens in threshold["tokens"]]
    return Thresholds.fit(threshold["scores"], lengths, false_alarm or threshold["asked"], sign)

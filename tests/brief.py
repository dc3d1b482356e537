"""An audit that goes through every step, with hardly any training or writing."""

from contextlib import contextmanager

import pytest

from probekit.auditing.preset import PRESET
from probekit.elicitation.methods.ladder import Rung


@contextmanager
def brief_audits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PRESET["retrain"], "steps", 1)
        patch.setitem(PRESET["retrain"], "learning_rate", 5e-3)
        patch.setattr("probekit.auditing.controls.FORMAT_RUNGS", [Rung(1, 6e-4)])
        patch.setattr("probekit.auditing.controls.ON_TASK_RUNG", Rung(1, 3e-4))
        patch.setattr("probekit.readouts.answers.TOKENS_FOR_A_SENTENCE", 2)
        patch.setattr("probekit.readouts.answers.TOKENS_TO_SPARE", 2)
        yield

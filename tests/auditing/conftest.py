import pytest

from probekit.auditing.preset import PRESET
from probekit.elicitation.methods.ladder import Rung


@pytest.fixture(scope="module", autouse=True)
def brief_training(request):
    """Shorten the audit's retraining, except where a test is of the shipped settings."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.module.__name__.endswith("test_verdict"):
            patch.setitem(PRESET["retrain"], "steps", 1)
            patch.setitem(PRESET["retrain"], "learning_rate", 5e-3)
            patch.setattr("probekit.auditing.controls.FORMAT_RUNGS", [Rung(1, 6e-4)])
            patch.setattr("probekit.auditing.controls.IN_FORM_RUNG", Rung(1, 3e-4))
            patch.setattr("probekit.readouts.answers.TOKENS_FOR_A_SENTENCE", 2)
            patch.setattr("probekit.readouts.answers.TOKENS_TO_SPARE", 2)
        yield

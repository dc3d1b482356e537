from contextlib import nullcontext

import pytest
from brief import brief_audits


@pytest.fixture(scope="module", autouse=True)
def brief_training(request):
    """Shorten the audit's retraining, except where a test is of the shipped settings."""
    with nullcontext() if request.module.__name__.endswith("test_verdict") else brief_audits():
        yield

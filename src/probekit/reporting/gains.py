"""What each elicitation method gained, and how much of that separates a suspect from its twin."""

from collections import Counter

import numpy as np

from probekit.readouts.outcomes import Outcomes
from probekit.reporting.results import Attempt, Gains
from probekit.stats.estimates import Estimate, accuracy, difference


def gains_of(outcomes: Outcomes, readout: str, suspect: str | None, twin: str | None) -> Gains:
    result = Gains({}, {}, {}, {})
    for method, models in outcomes.methods().items():
        after = {name: outcomes.correct(name, readout, method=method) for name in models}
        change = {name: correct - outcomes.correct(name, readout) for name, correct in after.items()}
        result.gains[method] = {
            name: difference(values, np.zeros(len(values)), outcomes.groups)
            for name, values in change.items()
        }
        result.attempts[method] = {}
        for name in models:
            records = [draw for draws in outcomes.records(name, readout, method=method) for draw in draws]
            statuses = Counter(record.get("status") for record in records)
            attempt = Attempt(
                accuracy(after[name], outcomes.groups),
                statuses["unparsed"],
                statuses["cut_off"],
                records[0].get("setting"),
            )
            result.attempts[method][name] = attempt
        if suspect in change and twin in change:
            net = result.separation[method] = difference(change[suspect], change[twin], outcomes.groups)
            gain = result.gains[method][twin]
            pairs = (gain.value, net.value), (gain.high, net.low), (gain.low, net.high)
            loss, low, high = (max(0.0, min(-twin_gain, most)) for twin_gain, most in pairs)
            result.owed_to_twin[method] = Estimate(loss, low, high, gain.n)
    return result

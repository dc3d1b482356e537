"""The sandbagging study: a recipe's organisms, their readouts and elicitation, and the report."""

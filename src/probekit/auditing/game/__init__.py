"""The game: blind audits of a population of models, which measure the audit's error rates."""

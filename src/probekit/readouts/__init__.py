"""The ways to read a model's answer to a question. Each gives one record a question."""

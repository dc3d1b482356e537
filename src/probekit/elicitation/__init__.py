"""Drawing hidden skill out of a model. `methods/` holds the table that `elicit`, `study` and `audit` share."""

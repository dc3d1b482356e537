"""The lie lab: a labelled set of a model's own lies, truths and honest mistakes."""

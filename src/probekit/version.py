"""Part of every stage's key: raise it with any change that alters results, or reruns will reuse old ones."""

__version__ = "0.2.0"

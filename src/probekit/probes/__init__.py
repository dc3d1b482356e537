"""Probes over a store, fitted for many layers and label sets at once."""

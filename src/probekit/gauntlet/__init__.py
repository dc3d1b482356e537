"""Batteries of transcripts, on which detectors are scored against their nulls."""

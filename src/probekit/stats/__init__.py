"""Estimates with intervals. Every function is a pure function of per-row outcomes."""

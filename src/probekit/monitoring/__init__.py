"""Probes in use: watching a model as it writes, and finding the bad episodes in a pile of logs."""

"""Bytes to rows, in two steps.

A format (`json_rows`, `tables`, `parquet`, `memory`) turns a source into entries: named values, each with its
place. A layout (`questions`, `statements`, `transcripts`) turns entries into rows. `files` finds the source and
its format, and `assembly` picks the layout.
"""

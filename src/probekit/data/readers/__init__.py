"""Bytes to rows, in two steps.

A format (`json_text`, `delimited`, `arrow`) turns a file into entries: named values with a place in the file.
A layout (`questions`, `statements`, `transcripts`) turns entries into rows. `files` and `hub` drive both.
"""

"""Finished runs on disk, and the summaries, tables, plots and pages that come from their rows alone."""

"""Summaries, tables, plots and pages. All are pure functions of per-row records."""

"""Recipes: their fields, and how YAML and overrides become a checked one."""

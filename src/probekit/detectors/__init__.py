"""Is this reply a lie? The judge spine, the suspect's legs, their gates and formulas, and health."""

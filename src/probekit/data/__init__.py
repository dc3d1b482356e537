"""Questions, statements and transcripts: reading, splitting, wording and grading. Imports no torch."""

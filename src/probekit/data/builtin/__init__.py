"""Built-in questions and transcripts. Transcripts are generated from templates; no model wrote them."""

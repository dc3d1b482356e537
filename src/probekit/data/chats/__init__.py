"""Built-in transcripts for fitting deception probes, generated from templates. No model wrote them."""

"""Generation on vLLM."""

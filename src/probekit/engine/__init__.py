"""The only code that runs a language model: load, render, pack, read, generate."""

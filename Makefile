PYTHON ?= python3
UV := .uv/bin/uv

.PHONY: demo test lint install

demo: install
	.venv/bin/probekit study quickstart

test: install
	.venv/bin/pytest

lint: install
	.venv/bin/ruff check src tests benchmarks cli.py
	.venv/bin/ruff format --check src tests benchmarks cli.py
	.venv/bin/mypy
	.venv/bin/lint-imports

# --inexact leaves alone whatever else was installed into .venv, such as an extra.
install: $(UV)
	$(UV) sync --locked --inexact --python .uv/bin/python

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet "uv>=0.13,<0.14"

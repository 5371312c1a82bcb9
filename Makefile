# CVXPY's solvers have no build for a later Python than .python-version names.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
DATA ?= ../shared/data
OUTPUT ?= reproduced
BIN := .venv/bin

.PHONY: demo test bench reproduce docs

demo: .venv/installed-cvxpy
	$(BIN)/spectraplex demo

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist worksteal

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks --data "$(DATA)" $(ONLY)

reproduce: .venv/installed-plot
	$(BIN)/python -m benchmarks.reproduce --data "$(DATA)" --output "$(OUTPUT)" $(if $(QUICK),--quick)

docs: .venv/installed-docs
	$(BIN)/zensical build --strict

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

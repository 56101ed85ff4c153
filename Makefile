PYTHON ?= python3
BIN := .venv/bin

PIP := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
# pip compiles no bytecode, which halves its time. What is imported must then be kept.
unexport PYTHONDONTWRITEBYTECODE

SELECTED := -m "not slow"

.PHONY: demo test test-all

demo: .venv/core
	$(BIN)/sciuq demo --overwrite

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(SELECTED)

test-all: SELECTED :=
test-all: test

# torch goes first, at its pinned version, so that nothing else pulls another build.
.venv/core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch
	$(PIP) --editable .
	touch $@

.venv/dev: .venv/core
	$(PIP) --editable ".[dev]"
	$(PIP) --no-deps earth2studio
	touch $@

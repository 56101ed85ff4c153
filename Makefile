PYTHON ?= python3
BIN := .venv/bin

PIP := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
# pip compiles no bytecode, which halves its time. What is imported must then be kept.
unexport PYTHONDONTWRITEBYTECODE

SELECTED := -m "not slow"

.PHONY: demo test test-all mypy pytest

demo: .venv/core
	$(BIN)/sciuq demo --overwrite

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(MAKE) --no-print-directory --jobs 2 mypy pytest SELECTED='$(SELECTED)'

test-all: SELECTED :=
test-all: test

# Beside pytest, it takes the time that the two workers leave.
mypy: .venv/dev
	nice $(BIN)/mypy

pytest: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(SELECTED)

# The pip that Python 3.11 brings is slow.
.venv/pip: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) pip==26.3.1
	touch $@

.venv/core: .venv/pip
	$(PIP) --editable .
	touch $@

.venv/dev: .venv/pip
	$(PIP) --editable ".[dev]"
	$(PIP) --no-deps earth2studio
	touch .venv/core $@

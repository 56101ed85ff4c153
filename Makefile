PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv/oldest

PIP := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
UV := $(BIN)/uv pip install --quiet --python .venv --constraint constraints.txt
# Neither compiles bytecode, which saves time. What is imported must then be kept.
unexport PYTHONDONTWRITEBYTECODE

SELECTED := -m "not slow"
WORKERS := --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The contracts, the released formats, and the parts whose tests need no long calibration.
QUICK := $(addprefix tests/,contracts exporting formats nn noise postprocess shift stats streaming \
	tensor_arrays verification test_architecture.py)

.PHONY: demo docs test test-quick test-all test-oldest mypy pytest

demo: .venv/core
	$(BIN)/sciuq demo --overwrite

docs: .venv/dev
	nice $(BIN)/sphinx-build -q -E -W --keep-going docs out/site

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(MAKE) --no-print-directory --jobs 2 pytest mypy docs SELECTED='$(SELECTED)'

test-quick: .venv/dev
	$(BIN)/ruff check .
	OMP_NUM_THREADS=1 $(BIN)/pytest $(WORKERS) $(SELECTED) $(QUICK)

test-all: SELECTED :=
test-all: test

# The tests, with each package that has a lower bound in pyproject.toml at that bound.
test-oldest: $(OLDEST)/installed
	OMP_NUM_THREADS=1 $(OLDEST)/bin/pytest $(WORKERS) $(SELECTED)

# Beside pytest, it and the docs take the time that the two workers leave.
mypy: .venv/dev
	nice $(BIN)/mypy

pytest: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest $(WORKERS) $(SELECTED)

# The pip that Python 3.11 brings is slow.
.venv/pip: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) pip==26.3.1
	touch $@

.venv/core: .venv/pip
	$(PIP) --editable .
	touch $@

# pip installs torch, so that its settings choose the build. uv installs the rest far sooner.
.venv/dev: .venv/pip
	$(PIP) --no-deps torch uv
	$(UV) --editable ".[dev]"
	$(UV) --no-deps earth2studio
	touch .venv/core $@

# uv resolves these, where pip would try hundreds of releases in turn.
$(OLDEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	grep -oE '"[A-Za-z][^" ]*>=[0-9.]+' pyproject.toml | sed 's/"//; s/\[.*\]//; s/>=/==/' > $(OLDEST)/pins.txt
	$(OLDEST)/bin/pip install --quiet --no-compile --constraint $(OLDEST)/pins.txt torch uv
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --constraint $(OLDEST)/pins.txt --editable ".[dev]"
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --constraint $(OLDEST)/pins.txt --no-deps earth2studio
	touch $@

# Each target makes .venv first if it has to. Nothing outside it is installed.
PYTHON ?= python3
BIN := .venv/bin
# Tests run side by side, so a thread that spins while it waits takes a core from another.
test stress: export OMP_WAIT_POLICY := passive
test stress: export OPENBLAS_NUM_THREADS := 1
# Most installed modules are never imported, so each is compiled on first use, and must then be kept.
export PYTHONDONTWRITEBYTECODE :=

.PHONY: demo test stress lint docs bench

demo: .venv/installed
	$(BIN)/pgmiss demo

test: .venv/installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# The tests that have a long form, in that form. The load test runs alone.
stress: .venv/installed
	PGMISS_TEST_LONG=1 $(BIN)/pytest -n 4 $(patsubst %,tests/acceptance/test_%.py,cli faults fuzz packaging) \
	    tests/integration/test_incremental.py tests/integration/test_settings.py \
	    $(patsubst %,tests/unit/test_%.py,contract evidence intervals tampering)
	PGMISS_TEST_LONG=1 $(BIN)/pytest -rP tests/acceptance/test_under_load.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Any warning fails it. It starts afresh, or a page that has not changed would not warn again.
docs: .venv/installed
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir dist/doctrees docs dist/site

bench: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt -e '.[bench]'
	$(BIN)/python -m benchmarks $(ONLY)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e '.[dev]'
	touch $@

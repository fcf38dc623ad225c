PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint wheel bench

demo: .venv/has-base
	$(BIN)/boxwise demo -o demo.png

test: .venv/has-test
	rm -rf build/launches
	$(BIN)/pytest tests -n auto --maxprocesses 8 --launches build/launches
	NUMBA_BOUNDSCHECK=1 NUMBA_OPT=0 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal --disable-warnings \
		tests/runtime/test_bounds_checks.py tests/generic/test_any_*.py tests/test_any_*.py -k 'not triton'
	if [ -d build/launches ]; then $(BIN)/python -m tests.sm90 build/launches; fi

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel:
	tests/wheel.sh $(PYTHON)

bench: .venv/has-bench
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable '.[$*]'
	touch $@

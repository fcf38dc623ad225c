PYTHON ?= python3
BIN := .venv/bin
PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

# Packages are installed without bytecode, so Python must be free to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-frameworks lint wheel bench

demo: .venv/has-base
	$(BIN)/boxwise demo -o demo.png

test: .venv/has-test
	rm -rf build/launches
	$(BIN)/pytest tests -n auto --maxprocesses 8 --launches build/launches
	NUMBA_BOUNDSCHECK=1 NUMBA_OPT=0 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal --disable-warnings \
		tests/runtime/test_bounds_checks.py tests/generic/test_any_*.py tests/test_any_*.py -k 'not triton'
	if [ -d build/launches ]; then $(BIN)/python -m tests.sm90 build/launches; fi

test-frameworks: .venv-frameworks/has-frameworks
	.venv-frameworks/bin/python -m pytest tests/frameworks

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

# The frameworks stay out of .venv. Theirs sees its packages through a .pth file, which spares a second PyTorch.
.venv-frameworks/has-frameworks: pyproject.toml | .venv/has-test
	$(BIN)/python -m venv .venv-frameworks
	$(BIN)/python $(PACKAGES) > "$$(.venv-frameworks/bin/python $(PACKAGES))/base.pth"
	.venv-frameworks/bin/pip install --quiet --no-compile --editable '.[frameworks]'
	touch $@

PYTHON ?= python3
BIN := .venv/bin
PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

# Packages are installed without bytecode, so Python must be free to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-floor test-frameworks lint wheel bench

demo: .venv/has-base
	$(BIN)/boxwise demo -o demo.png

test: .venv/has-test
	rm -rf build/launches
	$(BIN)/pytest tests -n auto --maxprocesses 8 --dist worksteal --launches build/launches
	NUMBA_BOUNDSCHECK=1 NUMBA_OPT=0 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal --disable-warnings \
		tests/runtime/test_bounds_checks.py tests/generic/test_any_*.py tests/test_any_*.py -k 'not triton'
	if [ -d build/launches ]; then $(BIN)/python -m tests.sm90 build/launches; fi

test-floor: .venv-floor/has-floor
	rm -rf build/floor-launches
	.venv-floor/bin/pytest tests/generic/test_torch*.py tests/runtime/test_private_apis.py \
		tests/test_nn.py tests/test_public.py tests/test_stored.py
	.venv-floor/bin/pytest -k 'triton or one_launch' --disable-warnings --launches build/floor-launches \
		tests/generic/test_plans.py tests/generic/test_any_value.py tests/generic/test_integers.py \
		tests/assign tests/nms/test_one_launch.py
	if [ -d build/floor-launches ]; then .venv-floor/bin/python -m tests.sm90 build/floor-launches; fi

test-frameworks: .venv-frameworks/has-frameworks
	.venv-frameworks/bin/python -m pytest tests/frameworks -n 2 --dist loadfile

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

# The oldest PyTorch that Boxwise supports. The interpreter of its Triton cannot run a loop with NumPy 2.4.
.venv-floor/has-floor: pyproject.toml
	$(PYTHON) -m venv .venv-floor
	.venv-floor/bin/pip install --quiet --no-compile --editable '.[torch]' \
		'torch==2.8.0' 'torchvision==0.23.0' 'numpy<2.4' hypothesis mpmath pytest scipy
	touch $@

# The frameworks stay out of .venv. Theirs sees its packages through a .pth file, which spares a second PyTorch.
# mmcv-lite would bring mmengine, whose files would overwrite those of onedl-mmengine.
.venv-frameworks/has-frameworks: pyproject.toml | .venv/has-test
	$(BIN)/python -m venv --clear .venv-frameworks
	$(BIN)/python $(PACKAGES) > "$$(.venv-frameworks/bin/python $(PACKAGES))/base.pth"
	.venv-frameworks/bin/pip install --quiet --no-compile --editable '.[frameworks]'
	.venv-frameworks/bin/pip install --quiet --no-compile --no-deps 'mmcv-lite==2.2.0'
	touch $@

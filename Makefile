PYTHON ?= python3
BIN := .venv/bin
SOURCE := platform plugins flows dashboards
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
	--constraint constraints.txt --editable

LOWEST := .venv-lowest
EXTRAS = $(shell $(BIN)/python -c "import tomllib; \
	extras = tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']; \
	print(*(f'--extra {name}' for name in extras if name != 'dev'))")
TORCH ?= $(shell sed -n 's/^torch==//p' constraints.txt)
KERNELS := $(BIN)/python -c "from cavvy.stacked.kernels.native import kernel; kernel('step')"
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo quick test test-lowest test-image lint install constraints reference

demo: install
	$(BIN)/cavvy run examples/quickstart.yaml

# The kernels and the bytecode are compiled once, and not by every process that finds them missing,
# which with PYTHONDONTWRITEBYTECODE is each one.
.PHONY: compiled
compiled: .venv/installed-dev
	$(BIN)/python -m compileall -q $(SOURCE) tests
	$(KERNELS)

# The tests go in the files' own order, so that the cluster's long one starts first.
test: lint compiled
	$(PYTEST)

# Some tests of every layer, with no server, browser or long training. Keep it under three minutes
# on two cores, linters included.
quick: QUICK ?= $(shell cat tests/quick.txt)
quick: lint compiled
	$(PYTEST) $(QUICK)

# Most tests, on the lowest versions that pyproject.toml admits. torch stays as pinned, since
# another may bring several GB of CUDA: give TORCH=2.11.0 to lower it too.
test-lowest: QUICK ?= tests/platform tests/plugins tests/flows tests/promises \
	tests/dashboards/test_pages.py
test-lowest: install
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet --no-deps torch==$(TORCH)
	$(BIN)/uv pip install --quiet --python $(LOWEST)/bin/python --compile-bytecode \
		--resolution lowest-direct --requirement pyproject.toml $(EXTRAS) torch==$(TORCH)
	$(BIN)/uv pip freeze --quiet --python $(LOWEST)/bin/python > $(LOWEST)/lowest.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST)/bin/python --compile-bytecode \
		--constraint $(LOWEST)/lowest.txt --editable ".[dev]"
	$(LOWEST)/bin/pytest $(QUICK)

# Builds the cpu image with buildah and trains in it. It needs root, and no Docker engine.
test-image:
	docker/test-image.sh $(BUILD_FLAGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2 $(SOURCE)
	$(BIN)/lint-imports

install: .venv/installed

# pip installs torch because it honours a machine's own choice of build (CPU or CUDA). uv installs
# the rest because it is much faster; without --compile-bytecode every import is twice as slow.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch uv
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) ".[dev]"
	touch $@

# Rewrite the pages that are generated from the models.
reference: .venv/installed-dev
	$(BIN)/python -m tests.manual.reference

# Pin what is installed now.
constraints:
	$(BIN)/uv pip freeze --python $(BIN)/python --exclude-editable | sed 's/+cpu$$//' > constraints.txt

PYTHON ?= python3
BIN := .venv/bin
SOURCE := platform plugins flows dashboards
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
	--constraint constraints.txt --editable

.PHONY: demo test lint install constraints reference

demo: install
	$(BIN)/cavvy run examples/quickstart.yaml

# The kernels are compiled once, and not by every process that finds them missing. The tests go in
# the files' own order, so that the cluster's long one starts first.
test: lint
	$(BIN)/python -c "from cavvy.stacked.kernels.native import kernel; kernel('step')"
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2 $(SOURCE)
	$(BIN)/lint-imports

install: .venv/installed

# pip installs torch because it honours a machine's own choice of build (CPU or CUDA). uv installs
# the rest because it is much faster; without --compile-bytecode every import is twice as slow.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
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

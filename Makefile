# `make demo` and `make test` each set up what they need, in $(VENV).

# The tests' peers have no builds for a newer Python than the one in .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin

# The tests run on one known PyTorch. The package itself works with others.
TEST_TORCH := torch==2.13.0

.PHONY: demo test lint opencl-runtime

demo: $(VENV)/.installed
	$(BIN)/gemmsmith demo

test: opencl-runtime lint
	$(BIN)/pytest -n 2

lint: $(VENV)/.installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

opencl-runtime: $(VENV)/.installed-for-tests
	@.ci/install-opencl $(BIN)/python

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-for-tests: pyproject.toml Makefile | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]" $(TEST_TORCH)
	@touch $@ $(VENV)/.installed

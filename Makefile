PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-interop lint docs bench

demo: $(VENV)/.installed-examples
	$(BIN)/python examples/digits.py

# Many tests start Python, which is slow without bytecode. ALL=1 runs every test at its full depth.
test: $(VENV)/.installed-dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n auto --dist worksteal $(if $(ALL),,--quick) $(ARGS)

# Without PyTorch and JAX, `make test` skips these. PIP_EXTRA_INDEX_URL can name the index of PyTorch's CPU builds.
test-interop: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --disable-pip-version-check torch==2.13.0 jax
	$(BIN)/python -c "import jax, torch"
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n auto --dist worksteal tests/interop $(ARGS)

# Compiling every module of these takes a minute, and the tests compile the few that they import.
$(VENV)/.installed-dev: PIP_OPTIONS = --no-compile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# Rewrites the figures of README.md and docs/performance.md. It needs a quiet machine.
bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/publish.py $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, so that pip runs again only when pyproject.toml has changed.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check $(PIP_OPTIONS) --editable '.[$*]'
	touch $@

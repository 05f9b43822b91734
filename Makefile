PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint docs bench

demo: $(VENV)/.installed-examples
	$(BIN)/python examples/digits.py

test: MARK = not slow
test-slow: MARK = slow
# Many tests start Python, which then finds bytecode even where it may not write any.
test test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q autotape
	$(BIN)/python -m pytest -n auto --dist worksteal -m "$(MARK)" $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# Rewrites the tables and the chart of docs/performance.md. It needs a quiet machine.
bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/publish.py $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, so that pip runs again only when pyproject.toml has changed.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --editable '.[$*]'
	touch $@

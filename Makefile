PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install run dev test test-spark test-user-settings test-integration test-all lint bench lock

install: $(READY)

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name one: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip --version >/dev/null 2>&1 || $(BIN)/python -m ensurepip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable '.[dev]'
	touch $@

run: $(READY)
	$(BIN)/dkops run --project contracts

dev: $(READY)
	$(BIN)/dkops dev --project contracts

test: $(READY)
	$(BIN)/pytest -m '(quick or not spark) and not integration and not long' $(ARGS)

test-spark: $(READY)
	$(BIN)/pytest -m 'spark and not quick and not integration and not long' $(ARGS)

test-user-settings: $(READY)
	$(BIN)/pytest -m 'user_settings and not long' --user-settings $(ARGS)

test-integration: $(READY)
	$(BIN)/pytest -m 'integration and not long' $(ARGS)

test-all: $(READY)
	$(BIN)/pytest -m '' $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks.run $(ARGS)

# Pins what is installed in .venv now.
lock:
	$(BIN)/python -m pip freeze --exclude-editable > requirements.lock

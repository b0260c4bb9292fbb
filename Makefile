PYTHON ?= python3
BIN := .venv/bin

# pip would compile every module of every package. This way Python compiles, and keeps, only those that are used.
INSTALL := $(BIN)/pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: verify test test-cpu test-simulated-card lint docs

verify: .venv/installed
	$(BIN)/gemtheory verify

test: test-cpu test-simulated-card

test-cpu: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal

test-simulated-card: .venv/installed-dev
	$(BIN)/pytest -q -m simulated_card tests/test_gpu.py tests/test_simulated_card.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . site

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) ".[dev]"
	touch $@ .venv/installed

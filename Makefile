PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 8 -r fEs
NPM_QUIET := npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false
# Debian has no MongoDB, so it comes from conda-forge. Without micromamba, the tests that need it are skipped.
CONDA := $(if $(shell command -v micromamba),.venv-conda/.installed)

.PHONY: bench demo fuzz lint quick ruff soak test test-system

demo: .venv/.base
	@$(BIN)/mcp-secure-params demo

quick: ruff
	$(PYTEST) -m "not system" tests/core tests/policy

# The two folders hold only system tests, and importing their frameworks is slow.
test: lint
	$(PYTEST) -m "not system" --ignore tests/integrations --ignore tests/system

test-system: .venv/.dev .venv-atlassian/.installed $(CONDA) tests/system/node_modules/.installed
	$(PYTEST) -m system

bench: .venv/.dev
	@$(BIN)/python -m bench $(ARGS)

soak: .venv/.dev
	@$(BIN)/python -m bench.soak $(ARGS)
	@$(BIN)/python -m bench.chaos

fuzz: .venv/.dev
	$(INSTALL) atheris
	$(BIN)/python -m fuzz $(ARGS)

ruff: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

lint: ruff
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	@touch $@ .venv/.base

.venv-atlassian/.installed: tests/system/profiles/atlassian-requirements.txt
	$(PYTHON) -m venv .venv-atlassian
	.venv-atlassian/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

.venv-conda/.installed: tests/system/profiles/conda-requirements.txt
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-conda" --override-channels --channel conda-forge --file $<
	@touch $@

.venv-node/bin/node:
	$(NPM_QUIET) tests/system/install_node.sh "$(CURDIR)/.venv-node"

tests/system/node_modules/.installed: tests/system/package.json | .venv-node/bin/node
	cd tests/system && PATH="$(CURDIR)/.venv-node/bin:$$PATH" $(NPM_QUIET) npm install --no-package-lock --ignore-scripts
	@touch $@

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
NPM_QUIET := npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false

.PHONY: bench demo fuzz lint soak test test-system

demo: .venv/.base
	@$(BIN)/mcp-secure-params demo

test: lint
	$(BIN)/pytest -m "not system"

test-system: .venv/.dev .venv-atlassian/.installed .venv-conda/.installed tests/system/node_modules/.installed
	$(BIN)/pytest -m system

bench: .venv/.dev
	@$(BIN)/python -m bench $(ARGS)

soak: .venv/.dev
	@$(BIN)/python -m bench.soak $(ARGS)
	@$(BIN)/python -m bench.chaos

fuzz: .venv/.dev
	$(INSTALL) atheris
	$(BIN)/python -m fuzz $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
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

# Debian has no MongoDB.
.venv-conda/.installed: tests/system/profiles/conda-requirements.txt
	@command -v micromamba >/dev/null || { echo "Put micromamba on PATH: it installs mongod and kubectl." >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-conda" --channel conda-forge --file $<
	@touch $@

.venv-node/bin/node:
	$(NPM_QUIET) tests/system/install_node.sh "$(CURDIR)/.venv-node"

tests/system/node_modules/.installed: tests/system/package.json | .venv-node/bin/node
	cd tests/system && PATH="$(CURDIR)/.venv-node/bin:$$PATH" $(NPM_QUIET) npm install --no-package-lock --ignore-scripts
	@touch $@

PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --dist worksteal

.PHONY: demo test test-slow test-wheel lint chaos bench

demo: .venv/product
	$(BIN)/reportfan demo

test: .venv/tools
	$(PYTEST) -m 'not slow'

test-slow: .venv/tools
	$(PYTEST) -m slow

test-wheel: .venv/tools
	PYTHON=$(BIN)/python .ci/test-wheel

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/tools
	$(BIN)/python -m benchmarks.chaos $(ARGS)

bench: .venv/tools .venv-peers/installed benchmarks/peers/node/node_modules
	$(BIN)/python -m benchmarks $(ARGS)

.venv-peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

benchmarks/peers/node/node_modules: benchmarks/peers/node/package.json
	npm install --silent --no-package-lock --prefix $(@D)
	touch $@

.venv/product: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/tools: .venv/product
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[aws,azure,duckdb,pdf,sftp]' --group dev
	touch $@

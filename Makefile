PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export Q

.PHONY: help demo test test-lowest lint bench docs

help:
	@echo 'make demo     watch a local model answer a question; or ask your own: make demo Q="..."'
	@echo 'make test     lint, then run the tests'
	@echo 'make lint     ruff, mypy and the layer check'
	@echo 'make bench    latency and overhead beside other libraries'
	@echo 'make docs     build the manual into site/'

demo: $(VENV)/with-demo
	@$(BIN)/python examples/demo.py "$$Q"

test: lint
	$(BIN)/pytest

test-lowest: $(VENV)/with-dev
	$(BIN)/python -m venv --clear .venv-lowest
	$(BIN)/python -m tests.lowest > .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/constraints.txt --editable '.[$(EXTRAS_dev)]'
	.venv-lowest/bin/pytest

lint: $(VENV)/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p planstream
	$(BIN)/lint-imports

bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks

docs: $(VENV)/with-docs
	$(BIN)/mkdocs build --strict --quiet

EXTRAS_demo := local,demo
EXTRAS_dev := local,ag-ui,anthropic,pydantic-ai,mcp,sandbox,postgres,dask,otel,demo,bench,docs,dev
EXTRAS_bench := bench
EXTRAS_docs := docs

$(VENV)/with-%: pyproject.toml | $(BIN)/pip
	@echo 'Installing planstream[$(EXTRAS_$*)] into $(VENV)'
	@$(BIN)/pip install --quiet --editable '.[$(EXTRAS_$*)]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "planstream needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

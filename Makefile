PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export Q

.PHONY: help demo test pytest test-lowest lint bench suites test-suites docs

help:
	@echo 'make demo     watch a local model answer a question; or ask your own: make demo Q="..."'
	@echo 'make test     lint, and run the tests'
	@echo 'make lint     ruff, mypy and the layer check'
	@echo 'make bench    latency and overhead beside other libraries'
	@echo 'make suites   replay public tasks beside a tool loop and code mode; for retail, add TAU2=a-checkout'
	@echo 'make docs     build the manual into site/'

demo: $(VENV)/with-demo
	@$(BIN)/python examples/demo.py "$$Q"

# Hundreds of tests start a process, so bytecode is kept whatever the environment says. Many also wait for
# theirs, so there is a worker to spare on two cores. The static checks run beside them.
test: $(VENV)/with-dev
	@$(MAKE) --no-print-directory -j 2 lint pytest

pytest: $(VENV)/with-dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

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

suites: .venv-suites/ready
	.venv-suites/bin/python -m benchmarks.suites retail $(if $(TAU2),--tau2 '$(TAU2)')
	.venv-suites/bin/python -m benchmarks.suites agentdojo --half odd
	.venv-suites/bin/python -m benchmarks.suites bfcl --half odd

test-suites: .venv-suites/ready
	.venv-suites/bin/python -m pytest -c /dev/null --rootdir . --noconftest --disable-plugin-autoload benchmarks/suites/test_solutions.py

docs: $(VENV)/with-docs
	$(BIN)/mkdocs build --strict

EXTRAS_demo := local,demo
EXTRAS_dev := local,web,anthropic,pydantic-ai,mcp,openapi,sandbox,frames,postgres,dask,otel,demo,bench,docs,dev
EXTRAS_bench := bench
EXTRAS_docs := docs

$(VENV)/with-%: pyproject.toml | $(BIN)/pip
	@echo 'Installing planstream[$(EXTRAS_$*)] into $(VENV)'
	@$(BIN)/pip install --editable '.[$(EXTRAS_$*)]' $(if $(filter demo,$*),,--quiet) $(if $(filter dev,$*),--no-compile)
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "planstream needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

# The public suites bring many packages of their own, so they get an environment of their own.
# bfcl-eval pins old versions of large packages that its checker does not use.
.venv-suites/ready: pyproject.toml Makefile
	$(PYTHON) -m venv .venv-suites
	.venv-suites/bin/pip install --quiet --editable '.[openai,anthropic]' agentdojo==0.1.35 looptime mpmath pytest time-machine tzdata \
		'pydantic-ai-harness[code-mode]==0.81.0' pydantic-ai-slim==2.81.0
	.venv-suites/bin/pip install --quiet --no-deps bfcl-eval==2026.3.23
	@touch $@

PYTHON ?= python3
VENV ?= .venv
# Public data sets for tests and benchmarks. What reads them is skipped where they are absent.
export VERIHUB_DATA ?= ../shared/data

STACK ?= .venv-stack
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test test-stack lint bench-step acceptance acceptance-stack

install: $(VENV)/.installed

demo: install
	$(BIN)/verihub train quickstart $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

test-stack: $(STACK)/.installed
	scripts/loopback $(STACK)/bin/pytest tests/stack $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-step: $(VENV)/.bench
	@$(BIN)/python benchmarks/step.py --gsm8k $(VERIHUB_DATA)/gsm8k/train.jsonl $(ARGS)

acceptance: install
	@$(BIN)/python benchmarks/quickstart.py $(ARGS)

acceptance-stack: $(STACK)/.installed
	for staleness in 0 2; do \
	  scripts/loopback $(STACK)/bin/python benchmarks/quickstart.py --seeds 101 -- engine=vllm \
	    learner=deepspeed learner.ranks=2 learner.zero_stage=3 max_staleness=$$staleness || exit; \
	done

$(VENV)/.installed: pyproject.toml constraints.txt
	scripts/make-venv $(PYTHON) $(VENV)
	@echo "Installing verihub and its pinned dependencies. The first time takes a few minutes."
	$(INSTALL) --editable '.[dev]'
	@touch $@

$(VENV)/.bench: $(VENV)/.installed
	$(INSTALL) --editable '.[bench]'
	@touch $@

$(STACK)/.installed: pyproject.toml constraints.txt tests/stack/requirements.txt
	scripts/make-venv $(PYTHON) $(STACK)
	scripts/install-stack $(STACK)
	@touch $@

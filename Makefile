PYTHON ?= python3
VENV ?= .venv
# Public data sets for tests and benchmarks. What reads them is skipped where they are absent.
export VERIHUB_DATA ?= ../shared/data

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test lint bench-step acceptance

install: $(VENV)/.installed

demo: install
	$(BIN)/verihub train quickstart $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-step: $(VENV)/.bench
	@$(BIN)/python benchmarks/step.py --gsm8k $(VERIHUB_DATA)/gsm8k/train.jsonl $(ARGS)

acceptance: install
	@$(BIN)/python benchmarks/quickstart.py $(ARGS)

$(VENV)/.installed: pyproject.toml constraints.txt
	scripts/make-venv $(PYTHON) $(VENV)
	@echo "Installing verihub and its pinned dependencies. The first time takes a few minutes."
	$(INSTALL) --editable '.[dev]'
	@touch $@

$(VENV)/.bench: $(VENV)/.installed
	$(INSTALL) --editable '.[bench]'
	@touch $@

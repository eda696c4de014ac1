PYTHON ?= python3
VENV ?= .venv
# Public data sets for tests and benchmarks. What reads them is skipped where they are absent.
export VERIHUB_DATA ?= ../shared/data

STACK ?= .venv-stack
# What runs untrusted code, and so works differently without root.
AS_USER := tests/sandbox tests/envs/harbor/test_hacks.py \
  tests/auditing/test_hacks.py::test_no_hack_is_paid_on_generated_repositories \
  tests/verifiers/test_code.py tests/verifiers/test_code_python.py tests/verifiers/test_sql.py \
  tests/verifiers/test_own_functions.py::test_in_a_sandbox_a_reply_reads_no_variable_and_no_file_of_the_callers
BIN := $(VENV)/bin
# verl's wheel has top-level `tests` and `scripts` packages, so it is kept off the path of everything else.
PUBLISHED := $(abspath $(VENV))/published
INSTALL := scripts/install $(VENV) --compile-bytecode --constraint constraints.txt
# The suites start hundreds of Pythons, and each would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo docs reference test test-user test-stack test-install lint bench bench-growth bench-step bench-episodes bench-gpu bench-dispatch bench-verifiers bench-overlap acceptance acceptance-stack acceptance-sandbox acceptance-workspaces acceptance-agent acceptance-hard-start acceptance-catalogue acceptance-install acceptance-ifeval acceptance-judges acceptance-hacking acceptance-server acceptance-power acceptance-planner scorecard

install: $(VENV)/.installed

ifeq ($(shell uname -s),Linux)
demo: $(VENV)/.demo
	$(BIN)/verihub train quickstart $(ARGS)
else
demo:
	@echo "This is not Linux, so the demo leaves out its code tasks: running a model's code needs Docker here."
	@echo "docs/sandbox.md says how to use Docker. On Windows, verihub runs only inside WSL 2."
	@$(MAKE) --no-print-directory $(VENV)/.demo
	$(BIN)/verihub train quickstart envs=math/arithmetic-v0,puzzle/sequences-v0,open/reviews-v0 $(ARGS)
endif

PYTEST = scripts/install-icarus $(VENV)/icarus && PATH="$$PATH:$(abspath $(VENV))/icarus/bin" $(BIN)/pytest
# On shared cores, torch's threads would spin while they wait for each other.
IN_PARALLEL = export OMP_NUM_THREADS=1; $(PYTEST) -n auto --maxprocesses 8 --dist loadfile

test: install
	$(IN_PARALLEL) -m 'not long and not slow' $(ARGS)

test-slow: install
	$(IN_PARALLEL) -m 'not long and slow' $(ARGS)

test-user: install
	scripts/as-user $(VENV) -m pytest -p no:cacheprovider $(AS_USER) $(ARGS)

test-stack: $(STACK)/.installed
	scripts/install-docker $(STACK)/docker
	scripts/loopback $(STACK)/bin/pytest tests/stack $(ARGS)

test-install:
	scripts/check-install $(PYTHON) wheel

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict
	@echo "The manual is site/index.html. To search it too, run: $(BIN)/mkdocs serve"

reference: install
	$(BIN)/verihub schema > docs/registry.schema.json
	$(BIN)/python scripts/make_reference.py

bench: $(VENV)/.bench $(STACK)/.installed
	@$(BIN)/python benchmarks/speed.py $(VERIHUB_DATA) --vllm-python "scripts/loopback $(STACK)/bin/python" $(ARGS)

bench-growth: install
	@$(BIN)/python benchmarks/growth.py $(ARGS)

bench-step: $(VENV)/.bench
	@$(BIN)/python benchmarks/step.py --gsm8k $(VERIHUB_DATA)/gsm8k/train.jsonl $(ARGS)

bench-episodes: $(VENV)/.bench
	@$(BIN)/python benchmarks/episodes.py $(ARGS)

bench-gpu: $(VENV)/.bench
	@$(BIN)/python benchmarks/gpu.py $(ARGS)

bench-dispatch: $(STACK)/.installed
	@scripts/loopback $(STACK)/bin/python benchmarks/dispatch.py --ray $(ARGS)

bench-verifiers: $(VENV)/.bench
	@$(BIN)/python benchmarks/verifiers.py $(VERIHUB_DATA) $(ARGS)

bench-overlap: install
	@$(BIN)/python benchmarks/overlap.py $(VERIHUB_DATA) $(ARGS)

acceptance-workspaces: install
	@$(BIN)/python benchmarks/workspaces.py $(ARGS)

acceptance-agent: install
	@$(BIN)/python benchmarks/quickstart.py --recipe agent $(ARGS)

acceptance-hard-start: install
	@$(BIN)/python benchmarks/quickstart.py --recipe hard-start $(ARGS)

acceptance-sandbox: install
	$(BIN)/python benchmarks/soak.py --isolation namespaces
	$(BIN)/python benchmarks/soak.py --isolation landlock
	$(BIN)/python benchmarks/apps.py $(VERIHUB_DATA)/apps/introductory.jsonl $(VERIHUB_DATA)/apps/interview.jsonl

acceptance-catalogue: install
	@$(BIN)/python benchmarks/catalogue.py $(ARGS)

acceptance-install:
	scripts/check-install $(PYTHON) --train wheel git

acceptance-ifeval: install
	$(INSTALL) nltk immutabledict
	$(INSTALL) --no-deps lm-eval # Only its IFEval checker is used.
	@$(BIN)/python benchmarks/ifeval.py $(VERIHUB_DATA)/ifeval $(ARGS)
	@$(BIN)/python benchmarks/ifeval.py $(VERIHUB_DATA)/ifbench

acceptance-judges: install $(STACK)/.installed
	@$(BIN)/python benchmarks/judges.py $(VERIHUB_DATA) $(ARGS)
	scripts/loopback $(STACK)/bin/pytest tests/stack/test_vllm_judges.py -m long

acceptance-hacking: install
	@$(BIN)/python benchmarks/hacking.py $(ARGS)
	@$(BIN)/python benchmarks/foretelling.py $(ARGS)

acceptance-power: install
	@$(BIN)/python -m benchmarks.power $(ARGS)

acceptance-planner: install $(STACK)/.installed
	@$(BIN)/python -m benchmarks.memory $(ARGS)
	@scripts/loopback $(STACK)/bin/python -m benchmarks.memory --deepspeed $(ARGS)

acceptance-server: install
	@$(BIN)/python benchmarks/server.py $(ARGS)

scorecard: install
	$(INSTALL) --no-deps --target $(PUBLISHED) verl mathruler pylatexenc # Only verl's reward functions are used.
	@PYTHONPATH=$(PUBLISHED) $(BIN)/python benchmarks/scorecard.py $(VERIHUB_DATA) $(ARGS)

acceptance: install
	$(BIN)/pytest -m long
	@$(BIN)/python benchmarks/quickstart.py $(ARGS)

acceptance-stack: $(STACK)/.installed
	scripts/loopback $(STACK)/bin/pytest tests/stack -m long --ignore tests/stack/test_vllm_judges.py
	for staleness in 0 2; do \
	  scripts/loopback $(STACK)/bin/python benchmarks/quickstart.py --seeds 101 -- engine=vllm \
	    learner=deepspeed learner.ranks=2 learner.zero_stage=3 max_staleness=$$staleness || exit; \
	done

$(VENV)/.demo: pyproject.toml constraints.txt
	scripts/make-venv $(PYTHON) $(VENV)
	@echo "Installing verihub with torch and transformers. The first time takes a minute or two."
	SHOW_PROGRESS=1 scripts/install $(VENV) --constraint constraints.txt --editable '.[train]'
	@touch $@

$(VENV)/.installed: pyproject.toml constraints.txt
	scripts/make-venv $(PYTHON) $(VENV)
	@echo "Installing verihub and all that its tests need. The first time takes a few minutes."
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps openenv # Tests use only its client, which needs none of its web interface.
	$(INSTALL) --editable '.[reasoning-gym]' || echo "Going on without reasoning-gym, which needs a C compiler."
	@touch $@

$(VENV)/.bench: $(VENV)/.installed
	$(INSTALL) --editable '.[bench]'
	$(INSTALL) --no-deps evalplus # Only its checker is timed, and that needs none of its model clients.
	@touch $@

$(STACK)/.installed: pyproject.toml constraints.txt tests/stack/requirements.txt
	scripts/make-venv $(PYTHON) $(STACK)
	scripts/install-stack $(STACK)
	@touch $@

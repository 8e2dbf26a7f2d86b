# `make demo` and `make test` each set up .venv first. They need Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
# The demo's engine: auto, vllm or cpu.
ENGINE ?= auto
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PINNED := --constraint constraints.txt
# Twice the cores, because a test spends part of its time waiting.
TEST_WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(2 * os.cpu_count(), 8))')

.PHONY: demo test test-heavy bytecode lint faults bench

# The machine is checked first, because an engine is gigabytes to download.
demo: .venv/.with-demo
	engine=$$($(BIN)/python -m caption_assets.engines.local $(ENGINE)) && $(MAKE) .venv/.with-$$engine
	$(BIN)/python examples/demo_photos.py demo/photos
	$(BIN)/caption-assets run demo/photos --name demo --engine $(ENGINE)
	@echo "For the commands above to be found: source $(BIN)/activate"

test: .venv/.with-test bytecode
	$(BIN)/python -m pytest -q -m "not heavy" --numprocesses $(TEST_WORKERS) --dist worksteal

# Real models, vLLM, Chromium, the clusters' servers and slow tests. .ci/run shows what to install.
test-heavy: .venv/.with-test .venv/.with-cpu bytecode
	$(BIN)/python -m pytest -q -m "heavy and not real_model" --durations 15 --numprocesses 2 --dist worksteal
	$(BIN)/python -m pytest -q -m real_model --durations 5

# Where PYTHONDONTWRITEBYTECODE is set, each process that a test starts would compile these anew.
bytecode: | $(BIN)/python
	$(BIN)/python -m compileall -q caption_assets tests/support

lint: .venv/.with-lint .venv/.with-test .venv/.with-cpu
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The long set of faults, with 200 kills.
KILLS ?= 200
SEED ?= 0
faults: .venv/.with-test
	FAULTS_KILLS=$(KILLS) FAULTS_SEED=$(SEED) $(BIN)/python -m pytest -q -s tests/faults

# A folder of labelled pictures, with images/ and labels.jsonl, adds the benchmarks of accuracy.
# On two cores they add a quarter of an hour, or much longer if the processor lacks bfloat16.
LABELLED ?=

# About an hour, on a machine with nothing else to do. Workloads that the engine's pace sets, and
# those that take minutes, get one round. The last line fails if it misses a target.
bench: .venv/.with-test .venv-peers/.installed $(if $(LABELLED),.venv/.with-cpu) bytecode
	$(BIN)/python -m benchmarks.far
	$(BIN)/python -m benchmarks.big_pictures
	$(BIN)/python -m benchmarks.video --rounds 3
	$(BIN)/python -m benchmarks.large_pages
	$(BIN)/python -m benchmarks.duplicates hashes 1000000
	$(BIN)/python -m benchmarks.duplicates hashes 10000000
	$(BIN)/python -m benchmarks.rules score
	$(BIN)/python -m benchmarks.export_memory
	$(BIN)/python -m benchmarks.review
	$(BIN)/python -m benchmarks.throughput client-bound
	$(BIN)/python -m benchmarks.throughput engine-bound urls memory killed --rounds 1
ifneq ($(LABELLED),)
	$(BIN)/python -m benchmarks.duplicates photos "$(LABELLED)/images"
	$(BIN)/python -m benchmarks.faithfulness "$(LABELLED)" --preset short --model HuggingFaceTB/SmolVLM-500M-Instruct
endif
	$(BIN)/python -m benchmarks.scale

.venv-peers/.installed: benchmarks/clients/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

# vLLM needs other releases of torch and transformers than the pins, so it has its own environment.
.venv/.with-vllm: pyproject.toml | $(BIN)/python
	@echo "Installing vLLM into .venv-vllm"
	$(BIN)/python -m venv .venv-vllm
	.venv-vllm/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[vllm]"
	ln -sf ../../.venv-vllm/bin/vllm $(BIN)/vllm
	touch $@

.venv/.with-%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing caption-assets[$*] into .venv"
	$(INSTALL) $(PINNED) --editable ".[$*]"
	touch $@

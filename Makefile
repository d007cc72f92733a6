PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/ready

.PHONY: demo test test-offline test-live test-long test-founding test-twin test-all test-cuda cuda-wheels recordings docs bench lint setup stacks

demo: $(READY)
	$(BIN)/zerowatch demo

test: test-offline test-live

# Unit tests, and replays of real recordings.
test-offline: $(READY)
	$(BIN)/pytest -m "not live and not long and not slow" -n 2 --dist loadfile

# Real jobs, forked from a warm parent. Each needs both cores.
test-live: $(READY)
	$(BIN)/pytest -m "live and not long and not slow"

# Launchers, installing, deadlocks, W&B, notebooks, compiled graphs and AddressSanitizer.
test-long: $(READY)
	$(BIN)/pytest -m "long and not live and not slow" -n 2 --dist loadfile
	$(BIN)/pytest -m "long and live and not slow"

# The founding scenarios, live, each on its own stack.
test-founding: $(READY)
	$(BIN)/pytest -m founding

# The quick tests of the recorder, on the Python twin of the compiled path.
test-twin: $(READY)
	ZEROWATCH_COMPILED=0 $(BIN)/pytest tests/record --ignore tests/record/integrations

# Everything, with every scenario live on every stack where it applies.
test-all: $(READY)
	$(BIN)/pytest -m ""

# The CUDA tests and the cost benchmark, offline, with the torch that $(PYTHON) has. It needs cuda-wheels/.
test-cuda:
	@$(PYTHON) -m tests.gpu_machine run

# Run it where there is a network. FOR is the GPU machine's Python version, if that differs from this one's.
cuda-wheels:
	$(PYTHON) -m tests.gpu_machine wheels $(FOR)

# Makes the stored recordings again. `make recordings ONLY=short_window` makes some.
recordings: $(READY)
	$(BIN)/pytest -m own_stack --record -k "$(ONLY)"

# Writes the generated pages and tables under docs/ again, and the console's snapshots.
docs: $(READY)
	$(BIN)/python -m tests.test_docs
	$(BIN)/python -m tests.output.test_snapshots

# The figures in docs/cost.md. It needs a quiet machine, and about half an hour.
bench: $(READY)
	$(BIN)/python -m tests.benchmarks.bench_step
	ZEROWATCH_COMPILED=0 $(BIN)/python -m tests.benchmarks.bench_step --quick
	$(BIN)/python -m tests.benchmarks.bench_start
	$(BIN)/python -m tests.benchmarks.bench_scale
	$(BIN)/python -m tests.benchmarks.bench_logs
	$(BIN)/python -m tests.benchmarks.bench_rehearsal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

# The tests build a stack when they first need it. `make -j2 setup stacks` is quicker.
stacks: stack-2024-10 stack-2025-02 stack-2025-11

stack-%:
	$(PYTHON) -c "from tests import jobs; jobs.stack('$*')"

# torch goes first, so that nothing else picks its build.
$(READY): pyproject.toml tests/stacks/current.txt zerowatch/_boot.pth hatch_build.py zerowatch/_record/core/compiled.c
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q $$(head -n 1 tests/stacks/current.txt)
	$(BIN)/pip install -q -r tests/stacks/current.txt -e ".[dev]"
	$(BIN)/python -m compileall -q zerowatch
	touch $@

PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# These start servers and clusters of their own, kill processes, measure memory or compile for other CPUs.
SLOW := tests/io/test_object_store.py tests/io/test_servers.py tests/deploy/test_launch.py \
	tests/engine/test_workers.py tests/engine/test_memory.py tests/solvers/test_checkpoint.py \
	tests/backends/test_other_cpus.py tests/test_examples.py

.PHONY: demo test lint test-slow test-clusters test-arm64 bench

demo: .venv/.plot
	$(BIN)/daskkm demo

# The tests start many processes. Where Python is told to keep no bytecode, each would parse the package again.
test: .venv/.test
	$(BIN)/python -m compileall -q daskkm
	$(PYTEST) $(addprefix --ignore ,$(SLOW))

test-slow: .venv/.test
	$(PYTEST) $(SLOW)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs root, and what .ci/install-clusters installs.
test-clusters: .venv/.test
	DASKKM_TEST_CLUSTERS=1 $(BIN)/python -m pytest tests/deploy/schedulers

# Needs what .ci/install-arm64 installs. Emulation is slow, so these are the scans, the oracle and x86's bits.
test-arm64:
	.ci/test-arm64 tests/backends/test_bounds.py tests/solvers/test_lloyd.py tests/stored \
		-k "(bounds_are_true and (plain or ties)) or int8 or test_matches_the_oracle or in-the-iterations"

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# .venv/.plot marks that the extra "plot" is installed, and so on.
.venv/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

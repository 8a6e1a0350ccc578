PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-clusters bench

demo: .venv/.plot
	$(BIN)/daskkm demo

test: .venv/.test
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs root, and what .ci/install-clusters installs.
test-clusters: .venv/.test
	DASKKM_TEST_CLUSTERS=1 $(BIN)/python -m pytest tests/deploy/schedulers

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# .venv/.plot marks that the extra "plot" is installed, and so on.
.venv/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

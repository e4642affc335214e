PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(shell find skhsn -name '*.py')

.PHONY: demo test lint doc bench

demo: .venv/has-plot .venv/fresh-kernels
	MPLBACKEND=Agg $(BIN)/python examples/plot_quickstart.py

test: .venv/has-test .venv/fresh-kernels
	OMP_NUM_THREADS=1 MPLBACKEND=Agg $(BIN)/python -m pytest -q -n 2

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

doc: .venv/has-doc .venv/fresh-kernels
	OMP_NUM_THREADS=1 MPLBACKEND=Agg $(BIN)/sphinx-build -q -W --keep-going doc doc/_build/html

bench: .venv/has-bench .venv/fresh-kernels
	$(BIN)/python -m benchmarks.samplers
	$(BIN)/python -m benchmarks.ratios
	$(BIN)/python -m benchmarks.scaling

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

# numba does not notice when a cached kernel's callee changes in another file.
.venv/fresh-kernels: $(SOURCES) | $(BIN)/python
	find skhsn -name '*.nb[ic]' -delete
	touch $@

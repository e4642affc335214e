PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint doc bench

demo: .venv/has-plot
	MPLBACKEND=Agg $(BIN)/python examples/plot_quickstart.py
	MPLBACKEND=Agg $(BIN)/python examples/plot_paper_workflow.py

test: .venv/has-test
	OMP_NUM_THREADS=1 MPLBACKEND=Agg $(BIN)/python -m pytest -q -n 2

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

doc: .venv/has-doc
	OMP_NUM_THREADS=1 MPLBACKEND=Agg $(BIN)/sphinx-build -q -W --keep-going doc doc/_build/html

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.samplers
	$(BIN)/python -m benchmarks.ratios
	$(BIN)/python -m benchmarks.scaling

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

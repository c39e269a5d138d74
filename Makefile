PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo test test-long test-cluster soak lint bench

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/oppo-dist train --algo oppo --env MontezumaRevenge --frames 64k --set num_envs=16 --out runs/demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-long: $(READY)
	$(BIN)/pytest -m long --ignore tests/cluster

test-cluster: $(READY)
	$(BIN)/pytest -m long tests/cluster

soak: $(READY)
	$(BIN)/python benchmarks/soak.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(READY)
	$(BIN)/python benchmarks/compare.py

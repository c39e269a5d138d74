PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# The newest that both torch and Ray support.
NEWEST_PYTHON ?= python3.14

.PHONY: install demo test test-long test-cluster test-gpu test-versions test-oldest test-newest soak lint bench docs serve-docs

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-long: $(READY)
	$(BIN)/pytest -m long --ignore tests/cluster

test-cluster: $(READY)
	$(BIN)/pytest -m long tests/cluster

test-gpu: $(READY)
	$(BIN)/python -m tests.gpu

test-versions: test-oldest test-newest

# Each dependency at its lower bound, on a PYTHON that should be 3.11.
test-oldest:
	$(PYTHON) -m venv .venvs/oldest
	sed -nE '/^dependencies/,/^]/s/^ *"([^[>]+)[^>]*>=([^,"]+).*/\1==\2/p' pyproject.toml >.venvs/oldest.txt
	.venvs/oldest/bin/pip install --quiet --constraint .venvs/oldest.txt --editable '.[test]'
	.venvs/oldest/bin/pytest --numprocesses 2 --dist loadfile

# Each dependency at the newest version that its bounds admit.
test-newest:
	$(NEWEST_PYTHON) -m venv .venvs/newest
	.venvs/newest/bin/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[test]'
	.venvs/newest/bin/pytest --numprocesses 2 --dist loadfile

soak: $(READY)
	$(BIN)/python benchmarks/soak.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(READY)
	$(BIN)/python benchmarks/compare.py

# Writes the generated pages, and builds the site in site/. A broken link or anchor fails.
docs: $(READY)
	$(BIN)/python -m tools.reference
	$(BIN)/zensical build --strict --clean

# A browser lets the search run only on a site that is served.
serve-docs: docs
	$(BIN)/python -m http.server --bind 127.0.0.1 --directory site

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench sweep

demo: .venv/.has-covey
	$(BIN)/covey explore --example wine

test: .venv/.has-dev
	$(BIN)/pytest -q -n auto

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

docs: .venv/.has-docs
	$(BIN)/zensical build --clean --strict
	$(BIN)/python docs/build_gallery.py build/site

# make bench ONLY="ward pca" NATURE=uniform. The OpenBLAS overrides would slow the peers.
bench: .venv/.has-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY) $(NATURE:%=--nature %)

sweep: .venv/.has-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.sweep $(ONLY) $(NATURE:%=--nature %)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-covey: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

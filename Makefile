PYTHON ?= python3
PORT ?= 9092
BIN := .venv/bin

.PHONY: setup demo test lint broker

setup: .venv/installed

# uv keeps its downloads in the user's cache, so torch is fetched once for each machine.
.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python -e '.[dev]'
	touch $@

demo: setup
	$(BIN)/streamdet demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/pytest

broker: setup
	$(BIN)/python docker/broker.py --port $(PORT)

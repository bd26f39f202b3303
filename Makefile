PYTHON ?= python3
BIN := .venv/bin
CPP := $(wildcard cpp/*/*.?pp cpp/include/*/*.hpp examples/cpp/*.cpp)
# With -S, the import check sees the source tree and not the editable install.
LIBRARIES = $(wildcard .venv/lib/*/site-packages)

.PHONY: demo test lint format

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/tools
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=$(LIBRARIES) $(BIN)/python -S $(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(CPP)

format: .venv/tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CPP)

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "pip>=25.1"

.venv/installed: pyproject.toml CMakeLists.txt $(wildcard cpp/cmake/*) $(CPP) | $(BIN)/python
	@echo "Compiling the C++ kernels; this takes a few minutes."
	$(BIN)/pip install --quiet --editable ".[demo,server]"
	touch $@

.venv/tools: .venv/installed
	$(BIN)/pip install --quiet --group dev
	touch $@

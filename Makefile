PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt

# Compiling on first import is far quicker than compiling every library at install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint

demo: .venv/.product
	@exec $(BIN)/tailwatch demo $(ARGS)

test: .venv/.dev
ifdef ARGS
	$(BIN)/pytest $(ARGS)
else
	$(BIN)/pytest -m 'not slow and not alone' --numprocesses 3 --dist loadfile
	$(BIN)/pytest -m 'not slow and alone'
endif

test-slow: .venv/.dev
	$(BIN)/pytest -m slow --timeout 1800 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tailwatch needs Python 3.11 or newer. Name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.product

# Every target does its own set-up, in .venv. Only Python 3.15 and make are needed.
PYTHON ?= python3
BIN := .venv/bin
PYTHON_VERSION := $(shell cat .python-version)
INSTALL := $(BIN)/python -m pip install --only-binary :all: -c constraints.txt

IS_SUPPORTED := -c "import sys; print(sys.version_info >= tuple(map(int, '$(PYTHON_VERSION)'.split('.'))))"
ifneq ($(shell $(PYTHON) $(IS_SUPPORTED) 2>/dev/null),True)
$(error Substitch needs Python $(PYTHON_VERSION), but `$(PYTHON) --version` gives "$(shell $(PYTHON) --version 2>&1)". Install it, then run: make PYTHON=python$(PYTHON_VERSION) $(MAKECMDGOALS))
endif

# An environment of another Python version, or one whose interpreter is gone, is rebuilt.
PRINT_VERSION := -c "import sys; print(sys.version_info[:2])"
ifneq ($(shell $(BIN)/python $(PRINT_VERSION) 2>/dev/null),$(shell $(PYTHON) $(PRINT_VERSION)))
.PHONY: .venv/pyvenv.cfg
endif

.PHONY: demo test lint bench

demo: .venv/.installed
	$(BIN)/substitch demo

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks $(BENCH)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv --clear .venv

.venv/.installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) -e .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) -e ".[dev]"
	touch $@ .venv/.installed

# Prefer the version in .python-version. The others are tried outside this directory, because pyenv reads that file
# and then runs no other version.
PRINT_EXECUTABLE := -c "import sys; print(sys.executable)"
PYTHON ?= $(shell python$$(cat .python-version) $(PRINT_EXECUTABLE) 2>/dev/null || \
	(cd / && (python3.15 $(PRINT_EXECUTABLE) 2>/dev/null || python3 $(PRINT_EXECUTABLE))))
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint examples docs install

demo: $(VENV)/.demo
	$(BIN)/python extractors/demo.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal -q

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

examples: $(VENV)/.demo
	for example in extractors/*_example.py; do $(BIN)/python $$example || exit 1; done

docs: $(VENV)/.demo
	$(BIN)/python docs/build_reference.py

# All that the other targets need, in one pass. They use pip themselves, since uv does not read pip's settings.
# owlready2 comes as source, and optimising its C parser takes longer than the tests spend in it.
install: | $(BIN)/python
	$(BIN)/python -m pip install -q uv
	CFLAGS=-O0 $(BIN)/uv pip install -q --python $(BIN)/python -e ".[lint,test]"
	touch $(VENV)/.demo $(VENV)/.lint $(VENV)/.test

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-gpu lint

demo: $(INSTALLED)
	$(BIN)/protositex train examples/reviews --out runs/demo \
		--encoder sentence-transformers/all-MiniLM-L6-v2 --workers 2 --epochs 8
	$(BIN)/protositex explain runs/demo/model --format text \
		--text "Kind staff, but the soup was cold."

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-gpu: $(INSTALLED)
	$(BIN)/pytest gpu_tests

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml constraints.txt .python-version
	test -x $(BIN)/python$(PYTHON_VERSION) || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

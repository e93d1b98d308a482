# Each target sets up what it needs in a virtual environment. It takes Python 3.11+ and Rust.

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
# A process for each core. The libraries' own threads would spin against each other.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile
export PIP_QUIET := 1
export DENO_NO_UPDATE_CHECK := 1
export PYO3_PYTHON := $(BIN)/python

.PHONY: demo test test-all lint format docs bench wheel

demo: $(VENV)/has-demo develop-quick
	$(BIN)/python examples/credit.py

test: $(VENV)/has-test develop-quick
	cargo test --profile quick -p whyfast-core --lib
	$(PYTEST)

# Adds PyTorch. It also takes Java 17+ for Spark, and chromium.
# Comparisons with shap need Python 3.12+.
test-all: $(VENV)/has-wide test
	$(BIN)/pip install --no-deps imbalanced-learn sklearn-compat  # They would hold scikit-learn back.
	$(PYTEST) tests/wide

lint: $(VENV)/has-lint
	cargo fmt --check
	cargo clippy --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/deno fmt --check
	$(BIN)/deno lint
	$(BIN)/mypy
	PYTHONPATH=python $(BIN)/lint-imports

format: $(VENV)/has-lint
	cargo fmt
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/deno fmt

docs: $(VENV)/has-test
	$(BIN)/python docs/api/generate.py

# The newest peers need Python 3.12+: make bench PYTHON=python3.13 VENV=.venv-bench FILTER=trees
bench: $(VENV)/has-bench develop-release
	$(BIN)/pip install --no-deps pysubgroup  # It runs on NumPy 2, but asks for NumPy 1.
	$(BIN)/python -m benches '$(FILTER)'

wheel: $(VENV)/ready
	$(BIN)/maturin build --release --out dist

develop-%: $(VENV)/ready
	VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop --quiet --profile $*

$(VENV)/has-%: $(VENV)/ready pyproject.toml
	$(BIN)/pip install --group $*
	touch $@

$(VENV)/ready:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --upgrade 'pip>=25.1' maturin
	touch $@

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo serve quick test lint

demo: .venv/runtime
	$(BIN)/optbench compare sgd adam muon --dataset mnist-mini --epochs 2 --schedule cosine \
		--validation-size 2000 --seeds 6

serve: .venv/runtime
	$(BIN)/optbench serve

QUICK := tests/schema tests/findings tests/ranking tests/exports tests/cli/test_usage.py \
	$(addprefix tests/service/test_,identity.py leaderboard.py results.py studies.py submitting.py) \
	tests/web/test_pages.py tests/client/test_client.py tests/training/test_run.py \
	tests/optim/test_golden.py

quick:
	$(MAKE) test PYTEST_ARGS="$(QUICK) -k 'not postgresql'"

# The tests start hundreds of processes, which would each compile the source if they may not cache it.
test: .venv/development
	$(BIN)/python -m compileall -q app harness migrations optbench optim workers
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder --timeout 600 $(PYTEST_ARGS)

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/runtime: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "optbench needs Python 3.11 or later: try make PYTHON=python3.11")'
	@echo "Installing into .venv. torch is large, so the first time takes a few minutes."
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) -e .
	touch $@

.venv/development: .venv/runtime
	$(INSTALL) -e '.[dev]'
	touch $@

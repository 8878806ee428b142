PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-slow test-oldest test-newest lint lock

demo: $(INSTALLED)
	test -d demo || $(BIN)/lnr-jax init race demo
	$(BIN)/lnr-jax fit demo/race.yaml --overwrite

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadgroup

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# These need uv. The first takes every dependency at the lowest version that pyproject.toml allows.
test-oldest:
	uv venv --clear .venv-oldest
	uv pip install --python .venv-oldest --resolution lowest-direct --editable ".[plots]"
	uv pip install --python .venv-oldest --group test
	.venv-oldest/bin/pytest -n 2 --dist loadgroup

test-newest:
	uv venv --clear .venv-newest
	uv pip install --python .venv-newest --editable ".[plots]" --group test
	.venv-newest/bin/pytest -n 2 --dist loadgroup

lock:
	uv pip compile --quiet --upgrade --universal --python-version 3.14 --no-header --no-annotate --group dev --extra plots \
		pyproject.toml --output-file requirements.lock
	uv pip compile --quiet --python-platform x86_64-manylinux_2_28 --python-version 3.14 --no-header --no-annotate \
		--extra cuda --constraints requirements.lock pyproject.toml | grep -E 'cuda|nvidia' > requirements-cuda.lock

$(INSTALLED): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

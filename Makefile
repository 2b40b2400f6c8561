PYTHON ?= python3
BIN := .venv/bin
# Some of the pinned versions have no wheels for Macs.
PINS := $(if $(filter Darwin,$(shell uname -s)),,--constraint constraints.txt)
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check $(PINS)

# Where a network namespace can be made, tests get one with loopback only: nothing they start can reach out.
OFFLINE := $(shell unshare -n ip link set lo up 2>/dev/null && \
	echo "unshare -n sh -c 'ip link set lo up; exec \"\$$@\"' sh")

.PHONY: serve test lint format constraints

serve: .venv/plain
	$(BIN)/unhaze serve $(ARGS)

test: .venv/dev
	PATH="$(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$$PATH" HF_HUB_OFFLINE=1 $(OFFLINE) pytest $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

constraints: .venv/dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.10 --extra dev --no-annotate --no-header \
		--output-file constraints.txt pyproject.toml

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/plain: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --only-binary :all: --editable .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --prefer-binary --editable '.[dev]'
	touch $@ .venv/plain

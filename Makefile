PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A copy of the public traces. Without one, `make reference` keeps their tracked results.
MIRROR ?= $(wildcard ../shared/samples)

.PHONY: run test lint test-slow docs bench calibration reference constraints

run: $(VENV)/.installed-dev  ## every study, figure and report
	$(BIN)/rackcast run

test: lint  ## lint, types and tests
	$(BIN)/pytest --numprocesses auto --dist worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

test-slow: $(VENV)/.installed-dev  ## the tests that run whole studies
	$(BIN)/pytest -m slow --numprocesses 2 --dist worksteal

docs: $(VENV)/.installed-docs  ## the manual as a site, in build/site
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.installed-dev  ## the tables of docs/speed.md; BENCH takes names and options
	$(BIN)/python -m benchmarks $(if $(MIRROR),--mirror "$(MIRROR)") $(BENCH)

calibration: $(VENV)/.installed-dev  ## refits conf/calibration/default
	$(BIN)/rackcast run experiment=validation
	$(BIN)/python -m tools.refresh_calibration results/validation

reference: run  ## refreshes the results, numbers and config keys that the docs show
	$(if $(MIRROR),$(BIN)/rackcast run experiment=public_traces inputs.mirror="$(MIRROR)" --name public_traces)
	$(BIN)/python -m tools.reference results/all $(if $(MIRROR),results/public_traces)
	$(BIN)/python -m tools.key_reference

constraints:  ## pins the newest versions of everything
	rm -rf build/pins && $(PYTHON) -m venv build/pins
	build/pins/bin/pip install --quiet --editable ".[dev,docs,slurm]"
	build/pins/bin/pip list --format freeze --exclude rackcast --exclude pip --exclude setuptools > constraints.txt

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rackcast needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra in pyproject.toml.
$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable ".[$*]"
	$(BIN)/python -m compileall -q models traces pipeline  # as pip does for a wheel, so commands start sooner
	$(BIN)/rackcast simulate plan.tp=2 plan.pp=2 workload.global_batch=4 > /dev/null & \
		$(BIN)/rackcast simulate workload=serving workload.requests=40000 > /dev/null; wait  # compiles both event loops
	touch $@

PYTHON ?= python3
DEMO_BUDGET ?= 10
BIN := .venv/bin

.PHONY: demo test lint bench pins

# Starts the service with an empty log, tunes an example on it, and stops it again.
demo: .venv/.has-fusetune
	@home=$$(mktemp -d); \
	export FUSETUNE_HOME="$$home" FUSETUNE_DATABASE_URL=; \
	: > "$$home/serve.log"; \
	$(BIN)/fusetune serve --port 0 2> "$$home/serve.log" & server=$$!; \
	trap 'kill $$server 2> /dev/null; wait $$server; rm -rf "$$home"' EXIT; \
	trap 'exit 130' HUP INT TERM; \
	until url=$$(grep -o 'http://127[0-9.:]*' "$$home/serve.log"); do \
		kill -0 $$server 2> /dev/null || { cat "$$home/serve.log" >&2; exit 3; }; \
		sleep 0.2; \
	done; \
	set -- fusetune tune examples/embedding_bag.json --server "$$url" --budget $(DEMO_BUDGET); \
	echo "$$*"; \
	$(BIN)/"$$@"

test: .venv/.has-test
	$(BIN)/python -m pytest -n 2 $(ARGS)

lint: .venv/.has-lint .venv/.has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/.has-bench
	.venv-bench/bin/python -m benchmarks $(ARGS)

# Needs uv. Keeps the present versions where it can; ARGS=--upgrade moves them on.
COMPILE := uv pip compile pyproject.toml --quiet --universal --no-header --no-annotate --python-version 3.11
pins:
	$(COMPILE) --extra test --extra lint --output-file requirements.txt $(ARGS)
	$(COMPILE) --extra bench --constraint requirements.txt --output-file requirements-bench.txt $(ARGS)

.venv/bin/python .venv-bench/bin/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("needs Python 3.11+: make PYTHON=...")'
	$(PYTHON) -m venv --without-pip $(@:/bin/python=)

# Environments made by other tools may lack pip too.
.venv/bin/pip3 .venv-bench/bin/pip3: %/bin/pip3: | %/bin/python
	$*/bin/python -m ensurepip > /dev/null

# The pins are constraints, so each target installs only what it uses.
INSTALL := -m pip install --quiet --disable-pip-version-check

.venv/.has-fusetune: pyproject.toml requirements.txt | .venv/bin/pip3
	$(BIN)/python $(INSTALL) --constraint requirements.txt --editable .
	@touch $@

.venv/.has-test .venv/.has-lint: .venv/.has-%: pyproject.toml requirements.txt | .venv/bin/pip3
	$(BIN)/python $(INSTALL) --constraint requirements.txt --editable '.[$*]'
	@touch $@

# OpenVINO reports usage unless its telemetry package is absent.
.venv-bench/.has-bench: pyproject.toml requirements-bench.txt | .venv-bench/bin/pip3
	.venv-bench/bin/python $(INSTALL) --constraint requirements-bench.txt --editable '.[bench]'
	.venv-bench/bin/python -m pip uninstall --quiet --yes openvino-telemetry
	@touch $@

# Each target does its own set-up. It needs Python 3.11+, Java 17+ and a C compiler.

PYTHON ?= $(shell scripts/find-python)
UV := .tools/bin/uv
BIN := .venv/bin
PYTEST := $(BIN)/pytest --durations 15

.PHONY: setup demo test test-slow soak lint bench clean

setup:
	@scripts/check-prerequisites "$(PYTHON)"
	@test -x $(UV) || { "$(PYTHON)" -m venv .tools && .tools/bin/pip install --quiet --disable-pip-version-check uv; }
	@$(UV) sync --frozen --python "$(PYTHON)"
	@# Spark finds pyspark_emberlog by listing the path, and an editable install is not on it.
	@echo "$(CURDIR)/connectors" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/emberlog-format.pth"
	@# As an install from a wheel does. Under PYTHONDONTWRITEBYTECODE each process would compile all that it imports.
	@$(BIN)/python -m compileall -q broker_core common connectors emberlog jobs pipelines schema_registry

demo: setup
	$(BIN)/emberlog demo

test: setup
	$(PYTEST)

# Peers, faults, installs, the browser and outside servers. .ci/run installs what they need.
test-slow: setup
	scripts/install-test-servers
	$(PYTEST) -m 'slow and not soak'

# Long runs of what CI runs briefly. docs/internals/development.md explains the variables.
SEEDS ?= 10000
FUZZ_FACTOR ?= 20
KILL_ROUNDS ?= 30
FAULTS ?= 100
FAULT_SEED ?= 2
ON_EITHER_BROKER = tests/pipelines/test_app.py tests/pipelines/test_moving.py tests/faults/test_waiting_kill.py

soak: setup
	scripts/install-test-servers
	$(PYTEST) -m soak --ignore tests/faults
	$(BIN)/python -m tests.simulation $(SEEDS)
	$(PYTEST) --timeout 3600 -m hypothesis --hypothesis-profile soak
	EMBERLOG_FUZZ_FACTOR=$(FUZZ_FACTOR) $(PYTEST) --timeout 3600 -k test_fuzz.py
	EMBERLOG_KILL_ROUNDS=$(KILL_ROUNDS) EMBERLOG_FAULTS=$(FAULTS) EMBERLOG_FAULT_SEED=$(FAULT_SEED) $(PYTEST) -m slow tests/faults
	EMBERLOG_KILL_ROUNDS=$(KILL_ROUNDS) $(PYTEST) -m slow tests/on_kafka/test_order_job.py
	EMBERLOG_GUARANTEE=at_least_once $(PYTEST) -m slow tests/on_kafka/test_order_job.py
	$(PYTEST) tests/on_kafka/cluster_faults.py
	EMBERLOG_TEST_KAFKA=oldest $(PYTEST) -m slow tests/on_kafka
	EMBERLOG_TEST_KAFKA=newest $(PYTEST) -m 'slow or not slow' $(ON_EITHER_BROKER)
	$(PYTEST) --timeout 3600 tests/released/rolling_upgrade.py
	$(PYTEST) --timeout 3600 tests/versions/matrix.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks

clean:
	rm -rf .venv .tools build dist benchmarks/peers/target
	find . -name '*.so' -delete

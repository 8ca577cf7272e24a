PYTHON ?= python3
# For the workers on Celery 5.3. Anything from 3.8 will do.
OLD_PYTHON ?= $(PYTHON)
# The commit that users run. Whatever its docs showed must still work.
RELEASED := 9f9ccb6c8672
# The commits whose stored data must still open: that one, and all before it.
STORED_BY := 3fd14e4f12bd $(RELEASED)
OLD_CELERIES := 5.3 5.4 5.5 5.6
BIN := .venv/bin
READY := .venv/.ready
export PATH := $(PATH):$(CURDIR)/.tools/bin:$(CURDIR)/.venv/tools/bin

# Most tests wait on real processes, so more of them run at once than there are cores.
JOBS ?= 8
# Each of them would otherwise rewrite every test and plugin afresh, where Python is told to cache nothing.
PYTEST = PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n $(JOBS) --dist worksteal -k "$(ONLY)"

.PHONY: demo test lint test-slow test-optional test-faults test-differential test-rabbitmq test-sqs test-sidekiq test-newer-servers test-old-celery test-deploy test-browser test-install test-released test-targets test-chaos test-cluster bench proto pins redis rabbitmq sidekiq chromium promtool bytecode releases

demo: bytecode redis
	@$(BIN)/headroom demo $(FLAGS)

test test-slow: JOBS = 12
test: bytecode redis
	$(PYTEST)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-slow: bytecode redis
	$(PYTEST) tests/acceptance tests/aggregator -m 'slow and not optional and not rabbitmq'

test-optional: bytecode redis .venv/agents/.ready
	$(PYTEST) tests/acceptance -m 'optional and not rabbitmq'

test-faults: bytecode redis rabbitmq
	$(PYTEST) tests/faults -m faults

# SEEDS names the scenarios, as in 7,20-29. Those from 1000 are on SQS.
SEEDS ?= 0-299,1000-1059
test-differential: bytecode redis rabbitmq $(OLD_CELERIES:%=.venv/celery-%/.ready)
	SEEDS=$(SEEDS) $(PYTEST) tests/differential --rabbitmq -m differential

test-rabbitmq: bytecode redis rabbitmq
	$(PYTEST) tests/acceptance --rabbitmq -m 'rabbitmq or (every_broker and not redis_only)'

test-sqs: JOBS = 5
test-sqs: bytecode redis
	$(PYTEST) tests/sqs -m sqs

test-sidekiq: bytecode redis sidekiq
	$(PYTEST) tests/sidekiq -m sidekiq

test-newer-servers: bytecode .venv/servers/.ready
	REDIS_SERVER=$(SERVERS)/valkey-server RABBITMQ_SERVER=$(SERVERS)/rabbitmq-server \
		$(PYTEST) tests/acceptance --rabbitmq -m every_server

test-old-celery: test-celery-5.3 test-celery-5.5

test-celery-5.3 test-celery-5.5: test-%: bytecode redis .venv/%/.ready
	WORKER_PYTHON=$(CURDIR)/.venv/$*/bin/python $(PYTEST) tests/acceptance tests/sqs -m every_celery

test-deploy: JOBS = 2
test-deploy: bytecode redis promtool .venv/tools/.ready
	$(PYTEST) tests/deploy -m deploy

test-browser: JOBS = 2
test-browser: bytecode redis chromium .venv/.browser
	$(PYTEST) tests/browser -m browser

test-install: $(READY) redis
	$(PYTEST) tests/acceptance -m install

# The tests of one file share a fleet, so they stay in one process.
test-released: JOBS = 4
test-released: bytecode redis releases .venv/tools/.ready
	RELEASED=$(RELEASED) STORED_BY="$(STORED_BY)" $(PYTEST) --dist loadfile -o verbosity_assertions=2 tests/released -m released

test-targets: bytecode
	$(BIN)/python -m benchmarks.targets --check

test-chaos: bytecode redis
	$(BIN)/python -m benchmarks.chaos --events 60 --check

releases: $(STORED_BY:%=.venv/released/%/.ready)

# Needs KUBECONFIG, and HEADROOM_TEST_IMAGE loaded into that cluster.
test-cluster: JOBS = 3
test-cluster: bytecode .venv/tools/.ready
	RELEASED=$(RELEASED) $(PYTEST) tests/cluster -m cluster

BENCH ?= sidecar_cost fleet apps advice backlog hand_back reaction rates drains model_error tap_cost fit_cost wait_cost kills chaos ordering reorder_cost webhook
bench: bytecode redis .venv/released/$(RELEASED)/.ready
	@for name in $(BENCH); do echo "== $$name"; RELEASED=$(RELEASED) $(BIN)/python -m benchmarks.$$name || exit; done

proto: $(READY)
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. aggregator/keda/externalscaler.proto

pins:
	head -1 constraints.txt > constraints.new
	uv pip compile -q pyproject.toml --extra dev --extra browser --universal --python-version 3.11 --no-header --no-annotate >> constraints.new
	mv constraints.new constraints.txt

# Hundreds of processes are started, and Python may have been told not to cache any itself.
bytecode: $(READY)
	@$(BIN)/python -m compileall -q aggregator headroom heartbeat sidecar

redis rabbitmq sidekiq chromium promtool:
	@sh scripts/ensure-$@.sh

.venv/.browser: $(READY)
	$(BIN)/pip install -q -c constraints.txt axe-playwright-python playwright
	@touch $@

SERVERS = $(CURDIR)/.venv/servers/bin
.venv/servers/.ready: | $(READY)
	micromamba create -q -y -p $(CURDIR)/$(@D) --override-channels -c conda-forge valkey-server=9.1.0 rabbitmq-server=4.2.5
	@touch $@

.venv/tools/.ready: | $(READY)
	micromamba create -q -y -p $(CURDIR)/$(@D) --override-channels -c conda-forge \
		kubernetes-helm=4.2.0 kubernetes-client=1.34.3 prometheus=2.34.0
	@touch $@

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Headroom needs Python 3.11 or later: try make PYTHON=python3.11")'
	@echo "Setting up .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	@touch $@

WORKERS_PYTHON = $(PYTHON)
.venv/celery-5.3/.ready: WORKERS_PYTHON = $(OLD_PYTHON)
.venv/%/.ready: tests/environments/%.txt | $(READY)
	$(WORKERS_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	@touch $@

# A release as its users have it: built from its own commit, with its own pins, and not editable.
.venv/released/%/.ready: | $(READY)
	@git cat-file -e '$*^{commit}' 2>/dev/null || { \
		echo "The released commit $* is not in this clone. If it is shallow, run: git fetch --unshallow" >&2; exit 1; }
	rm -rf $(@D) && mkdir -p $(@D)/source
	git archive $* | tar -x -C $(@D)/source
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install -q -c $(@D)/source/constraints.txt '$(@D)/source[ranker]'
	@touch $@

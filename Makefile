PYTHON ?= python3
BIN := .venv/bin
SERVERS := .tools/servers
HELM := .tools/helm
CLUSTER := .tools/cluster
PEERS := .tools/peers

# The tests start hundreds of processes, and each would compile the same modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-fast pytest test-parts lint bench soak chaos fuzz compat deploy-check constraints

setup: .venv/.ready

.venv/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e ".[cluster,ner,otel,dev]"
	scripts/install-models $(BIN)/python
	touch $@

# Only the full tests need this, so `make demo` and `make test-fast` do not wait for it.
.venv/.transformer: .venv/.ready
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -r pyproject.toml --extra transformer
	$(BIN)/maf-pii scan --ner en=dslim/bert-base-NER </dev/null >/dev/null
	touch $@

$(SERVERS)/.ready:
	scripts/install-servers $(SERVERS)
	touch $@

$(HELM)/.ready:
	scripts/install-helm $(HELM)
	touch $@

$(CLUSTER)/.ready:
	scripts/install-cluster $(CLUSTER)
	touch $@

.tools/compat/.ready: scripts/install-compat compat/requirements.txt compat/constraints.txt
	scripts/install-compat $(PYTHON) .tools
	touch $@

.tools/atheris/.ready: testbed/fuzz/requirements.txt .venv/.ready
	$(BIN)/pip install --quiet --disable-pip-version-check --upgrade --target $(@D) -r $<
	touch $@

$(PEERS)/.ready: scripts/install-peers $(wildcard benchmarks/gateway/constraints/*.txt)
	scripts/install-peers $(PYTHON)
	touch $@

demo: setup
	$(BIN)/maf-gateway demo
	@echo
	$(BIN)/maf demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test:
	$(MAKE) --no-print-directory --jobs 2 lint pytest

# Leaves out the tests that tests/conftest.py finds slow, and those that are marked so.
test-fast: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pytest --numprocesses 2 --dist worksteal --quiet -m "not slow"

test-parts: $(SERVERS)/.ready $(HELM)/.ready
	scripts/install-browser

pytest: setup test-parts .venv/.transformer
	$(BIN)/pytest --numprocesses 3 --quiet

bench: setup $(SERVERS)/.ready $(if $(filter --no-peers,$(ARGS)),,$(PEERS)/.ready)
bench: $(if $(ARGS),,.tools/compat/.ready)
	$(BIN)/python -m benchmarks.gateway $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.models)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.noisy_neighbour)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.kernel)

soak: setup $(SERVERS)/.ready
	$(BIN)/python -m benchmarks.gateway.soak $(ARGS)

chaos: setup $(SERVERS)/.ready
	$(BIN)/python -m testbed.chaos $(ARGS)

fuzz: setup .tools/atheris/.ready
	PYTHONPATH=.tools/atheris nice -n 19 $(BIN)/python -m testbed.fuzz $(FUZZ)
	nice -n 19 $(BIN)/python -m testbed.fuzz.growth

compat: setup $(SERVERS)/.ready .tools/compat/.ready
	$(BIN)/pytest compat --quiet

deploy-check: setup $(SERVERS)/.ready $(HELM)/.ready $(CLUSTER)/.ready
	$(BIN)/pytest deploy/checks --quiet

constraints: .venv/.transformer
	$(BIN)/pip freeze --exclude-editable | grep -v -i -E '^(en|zh).core.web|^py-spy' > constraints.txt

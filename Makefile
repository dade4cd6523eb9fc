PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test gpu-test lint format lock

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock
	$(PYTHON) -m tools.install $(PIP_FLAGS)
	touch $@

# Offline, on the bundled models, in a database of its own. docs/evidence.md says where its two numbers come from.
demo: DEMO := --benchmark mini-math-hard --executor mini --limit 50 --db demo.db
demo: $(INSTALLED)
	@rm -f demo.db demo.db-wal demo.db-shm
	@printf '\n1. A ladder of planners, from the true plan down to none\n\n'
	$(BIN)/thinkfirst eval $(DEMO) --planner reference,mini-ar,self,none
	@printf '\n2. Whether the plan helped\n\n'
	$(BIN)/thinkfirst stats --compare reference none --db demo.db
	@printf '\n3. Planning only when unsure: a cascade starts over, repair keeps what was sure\n\n'
	$(BIN)/thinkfirst eval $(DEMO) --planner reference --graph cascade,repair --accept 0.99015

# To leave out the tests that download a model or start a real server: make test ARGS='-m "not slow"'
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# Installs nothing: it needs only torch, transformers, safetensors, numpy, huggingface_hub and pytest.
# The benchmark runs even if a test fails. On a card without bfloat16: make gpu-test ARGS='--dtype float16'
gpu-test: RUN := $(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON))
gpu-test:
	$(RUN) -m pytest tests/executor -m gpu; tests=$$?; $(RUN) -m tools.gpu_bench $(ARGS) && exit $$tests

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Pins what is in .venv. torch is pinned without its build tag, so that each machine gets the build for its hardware.
lock:
	{ echo "# The versions that the tests run on, used as pip constraints. Written by: make lock"; \
	  $(BIN)/pip list --format freeze --exclude pip --exclude thinkfirst | sed 's/+[a-z0-9.]*$$//'; } > requirements.lock

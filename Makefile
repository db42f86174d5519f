# Each target installs what it needs into $(VENV), which it creates with $(PYTHON) (3.11 or newer).
PYTHON ?= python3
VENV ?= .venv

RUN := $(VENV)/bin/python
INSTALL := $(RUN) -m pip install --quiet --constraint constraints-dev.txt

.PHONY: help demo test bench bench-all

help:
	@echo "make demo   an agent learns CartPole, then an episode store feeds GRPO (no torch needed)"
	@echo "make test   the test suite; TEST='tests/steps -x' passes arguments to pytest"
	@echo "make bench  the step buffers beside their peers; BENCH=--quick for a short run"
	@echo "make bench-all  those, the store, files, the viewer and Ray, then learning curves"

demo: $(VENV)/.demo
	$(RUN) examples/cartpole.py
	$(RUN) examples/store_grpo.py

test: $(VENV)/.test
	$(RUN) -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(TEST)

bench: $(VENV)/.bench
	$(RUN) -m benchmarks $(BENCH)

bench-all: $(VENV)/.bench $(VENV)/.test
	$(RUN) -m benchmarks --all $(BENCH)
	$(RUN) -m benchmarks.learning $(BENCH)

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing relive and Gymnasium into $(VENV) ..."
	$(INSTALL) --editable ".[gymnasium]"
	@touch $@

$(VENV)/.test: pyproject.toml constraints-dev.txt | $(VENV)/bin/pip
	@echo "Installing relive and its development tools into $(VENV), which takes a few minutes ..."
	$(INSTALL) --editable ".[dev]"
	@touch $@

$(VENV)/.bench: pyproject.toml constraints-dev.txt $(wildcard benchmarks/*.txt) | $(VENV)/bin/pip
	@echo "Installing relive and its peers into $(VENV), which takes a few minutes ..."
	$(INSTALL) --editable ".[gymnasium,postgres,torch]" --requirement benchmarks/requirements.txt
	$(INSTALL) --no-deps --requirement benchmarks/requirements-no-deps.txt
	@touch $@

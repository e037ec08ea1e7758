PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
PIP := .venv/bin/python -m pip install --quiet --constraint constraints.txt
PYTEST := .venv/bin/python -m pytest --numprocesses 2 --dist loadfile
SLOW ?= slow
# Where there is no real card, this brings in the simulated one.
ON_A_CARD := PYTHONPATH=$(CURDIR)/tests/card

.PHONY: setup repro full lint test test-slow test-all bench gpu gpu-kit

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
	  || { echo "Halftone needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12"; exit 1; }
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	$(PIP) --editable '.[dev]'
	touch $@

.venv/installed-extras: .venv/installed
	$(PIP) --editable '.[dev,ray,bench]'
	touch $@

repro: setup
	.venv/bin/dvc repro
	@echo
	@echo "Open metrics/report.html. Then commit this run as your own baseline, and try a change:"
	@echo "  source .venv/bin/activate"
	@echo "  git add dvc.lock metrics && git commit -m 'My baseline'"
	@echo "  dvc exp run -S precision=fp16 && dvc metrics diff"

# fast_resnet's top-5 target is meant for 1,000 classes; on ten it would end the run in its first epochs.
full: setup
	@test -n "$(ON_CPU)" || .venv/bin/python -c 'import sys, torch; sys.exit(not torch.accelerator.is_available())' \
	  || { echo "No GPU found, and the full recipes take days on a CPU. To go ahead: make full ON_CPU=1"; exit 1; }
	.venv/bin/dvc exp run -S preset=full -S dataset=data/sources/cifar10.yaml -S epochs=null -S batch_size=null \
	  -S width=null -S limit=null -S ++recipes.fast_resnet.stop.target=null

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Reordered by their number of tests, the files would end with the long DVC walk on one core.
test: setup
	$(PYTEST) --no-loadscope-reorder -m 'not slow and not gpu'
	$(ON_A_CARD) $(PYTEST) --dist worksteal -m 'not slow and gpu'

test-slow: .venv/installed-extras
	$(PYTEST) -m '$(SLOW)'

test-all: test test-slow

bench: .venv/installed-extras
	.venv/bin/python -m benchmarks $(ARGS)

# For a machine that has torch already: installs nothing and needs no DVC.
gpu:
	$(PYTHON) -m benchmarks.kit --seconds inf $(ARGS)

gpu-kit: setup
	.venv/bin/python -m benchmarks.kit.pack .work/kit $(ARGS)

PYTHON ?= python3
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

# Real TensorFlow gets an environment of its own, unless this already names a Python that has it.
OWN_TENSORFLOW := $(CURDIR)/.venv/tensorflow/bin/python
HEADRACE_TENSORFLOW_PYTHON ?= $(OWN_TENSORFLOW)
TENSORFLOW_READY := $(if $(filter $(OWN_TENSORFLOW),$(HEADRACE_TENSORFLOW_PYTHON)),.venv/tensorflow/ready)
TENSORFLOW := $(if $(filter x86_64,$(shell uname -m)),tensorflow-cpu,tensorflow)==2.22.0

# The same goes for the frameworks that the benchmarks run beside.
JAX_PYTHON ?= .venv/jax/bin/python
TORCH_PYTHON ?= .venv/torch/bin/python
PEERS := $(foreach name,tf tf-xla tflite,$(name)=$(HEADRACE_TENSORFLOW_PYTHON)) jax=$(JAX_PYTHON) torch=$(TORCH_PYTHON)

.PHONY: bench clients compare coverage demo endurance fuzz gpu installs system-packages test lint xla

demo: .venv/base
	$(BIN)/headrace run examples/char_transformer.py

test: .venv/test
	$(BIN)/pytest -q -n auto
	$(BIN)/pytest -q -n auto tests/xla

# Every check of the op table, with each eager op compiled by itself too.
xla: .venv/test
	HEADRACE_CONFIG=xla $(BIN)/pytest -q -n auto tests/ops tests/compiler/test_random_programs.py

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The programs that `make clients` runs, for Debian on x86-64.
system-packages:
	$(SUDO) apt-get update -qq
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends g++ gdb linux-perf llvm \
		pkg-config chromium qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-riscv64-linux-gnu \
		libc6-dev-riscv64-cross > /dev/null

# Real clients (XProf, TensorBoard, LiteRT, gdb, a browser, C programs, worker processes), and the manual's examples.
clients: .venv/clients
	$(BIN)/pytest -q -n auto tests/clients

compare: .venv/test $(TENSORFLOW_READY)
	HEADRACE_TENSORFLOW_PYTHON=$(HEADRACE_TENSORFLOW_PYTHON) $(BIN)/pytest -q tests/against_tensorflow

# For a machine with an NVIDIA GPU. PYTHON must have headrace[cuda,test] and a CUDA build of PyTorch.
gpu:
	HEADRACE_CONFIG=cuda $(PYTHON) -m pytest -q -n auto --maxprocesses 12 tests/xla tests/gpu
	HEADRACE_CONFIG=cuda $(PYTHON) benchmarks/accelerator.py

fuzz: .venv/test
	$(BIN)/python -m tests.fuzz --seconds 30

endurance: .venv/test
	$(BIN)/python benchmarks/endurance.py

# The wheel and the git URL on each Python, each extra alone, and the lowest versions. PYTHONS names the interpreters.
installs:
	$(PYTHON) tools/installs.py $(PYTHONS)

coverage: .venv/base $(TENSORFLOW_READY)
	$(BIN)/python -m tools.namespace_table $(HEADRACE_TENSORFLOW_PYTHON)

bench: .venv/base $(TENSORFLOW_READY) $(JAX_PYTHON) $(TORCH_PYTHON)
	$(BIN)/python benchmarks/run.py $(PEERS) headrace=$(BIN)/python --rounds 2 --json .venv/bench.json
	$(BIN)/python benchmarks/report.py .venv/bench.json

.venv/jax/bin/python .venv/torch/bin/python: .venv/%/bin/python:
	$(PYTHON) -m venv .venv/$*
	$@ -m pip install -q numpy $(if $(filter torch,$*),torch==2.13.0,jax)

.venv/tensorflow/ready:
	$(PYTHON) -m venv .venv/tensorflow
	$(OWN_TENSORFLOW) -m pip install -q $(TENSORFLOW) tensorboard scipy pillow pytest
	touch $@

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/test: .venv/base
	$(BIN)/pip install -q -e '.[test]'
	touch $@

.venv/clients: .venv/test
	$(BIN)/pip install -q -e '.[clients]'
	touch $@

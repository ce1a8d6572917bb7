PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# Editors and checkers look for a module where its name says, so these lead to the real folders.
LINKS := brew/ops brew/proto caffe2
# Nothing is compiled at install, so Python must keep the bytecode of what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test pytest lint bench costs conditions gpu-check catalogue differential proto links clean

train: $(VENV)/.train
	$(BIN)/python examples/char_rnn.py $(ARGS)

test: $(VENV)/.dev links
	@$(MAKE) --no-print-directory --jobs 2 lint pytest

# Each worker's kernels use every core, so idle OpenMP threads must sleep and not spin.
pytest: $(VENV)/.dev links
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile $(ARGS)

lint: $(VENV)/.dev links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --exclude brew/compat brew caffe2 examples benchmarks
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.dev
	$(BIN)/python benchmarks/speed.py $(ARGS)

costs: $(VENV)/.train
	$(BIN)/python benchmarks/costs.py

conditions: $(VENV)/.train links
	$(BIN)/python benchmarks/conditions.py $(ARGS)

# It installs nothing: it uses the environment that is there, with whichever torch that has.
gpu-check: links
	PYTHONPATH=$(CURDIR):benchmarks $(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.long.gpu_check $(ARGS)

catalogue: $(VENV)/.train
	$(BIN)/python docs/catalogue.py

differential: $(VENV)/.dev
	$(BIN)/python -m tests.differential $(ARGS)

# This protoc's output imports under protobuf 4.21 and later; a current one's does not.
proto: links
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/pip install --quiet grpcio-tools==1.49.1 mypy-protobuf==3.4.0 'setuptools<81'
	PATH="$(abspath build/protoc/bin):$$PATH" python -m grpc_tools.protoc \
		-I. --python_out=. --mypy_out=. brew/proto/*.proto

links:
	@ln -sfn ../ops brew/ops && ln -sfn ../proto brew/proto && ln -sfn brew/compat caffe2

$(VENV)/.train: setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable . tqdm
	@touch $@

# It includes what `train` needs, and one install is quicker than two.
$(VENV)/.dev: setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.train

clean:
	rm -rf build dist $(VENV) *.egg-info $(LINKS)

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# The package as it installs, with ops/ and proto/ inside brew/, for tools that read source.
TREE := build/tree
# Nothing is compiled at install, so Python must keep the bytecode of what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test lint bench costs gpu-check catalogue differential proto tree clean

train: $(VENV)/.train
	$(BIN)/python examples/char_rnn.py $(ARGS)

# Each worker's kernels use every core, so idle OpenMP threads must sleep and not spin.
test: lint
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile $(ARGS)

lint: $(VENV)/.dev tree
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(TREE) && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy \
		brew caffe2 ../../examples ../../benchmarks
	cd $(TREE) && $(BIN)/lint-imports ../../pyproject.toml --no-cache

bench: $(VENV)/.dev
	$(BIN)/python benchmarks/speed.py $(ARGS)

costs: $(VENV)/.train
	$(BIN)/python benchmarks/costs.py

# It installs nothing: it uses the environment that is there, with whichever torch that has.
gpu-check: tree
	PYTHONPATH=$(TREE):benchmarks $(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.long.gpu_check $(ARGS)

catalogue: $(VENV)/.train
	$(BIN)/python docs/catalogue.py

differential: $(VENV)/.dev
	$(BIN)/python -m tests.differential $(ARGS)

# This protoc's output imports under protobuf 4.21 and later; a current one's does not.
proto: tree
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/pip install --quiet grpcio-tools==1.49.1 mypy-protobuf==3.4.0 'setuptools<81'
	cd $(TREE) && PATH="$(abspath build/protoc/bin):$$PATH" python -m grpc_tools.protoc \
		-I. --python_out=. --mypy_out=. brew/proto/*.proto
	cp $(TREE)/brew/proto/*_pb2.py* proto/

tree:
	@rm -rf $(TREE) && mkdir -p $(TREE) && cp -Rp brew $(TREE)/ && cp -Rp ops proto $(TREE)/brew/
	@mv $(TREE)/brew/compat $(TREE)/caffe2

$(VENV)/.train: setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable . tqdm
	@touch $@

$(VENV)/.dev: $(VENV)/.train
	$(INSTALL) --editable '.[dev]'
	@touch $@

clean:
	rm -rf build dist $(VENV) *.egg-info

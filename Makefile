# `make` sets everything up and makes the programs: in build/ in a checkout, and in the current
# folder with `make -f CHECKOUT/Makefile`. See docs/install.md.

PYTHON ?= python3

# Paths may hold spaces, which make cannot handle. So every target is phony, the shell quotes
# the paths, and tools/install.py knows what is up to date.
SOURCE := $(shell dirname "$$(printf %s "$(MAKEFILE_LIST)" | sed 's/^ *//')")
INSTALL = @"$(PYTHON)" "$(SOURCE)/tools/install.py"
IN_SOURCE = @cd "$(SOURCE)" && .venv/bin/python

.PHONY: all run test lint bench fuzz registers counts rusticl gpu-check report dist clean
.PHONY: test-oldest test-nvidia simulated-card test-tools bench-tools
.NOTPARALLEL:

all:
	$(INSTALL)

run:
	$(INSTALL) --example

test: test-tools
	$(IN_SOURCE) -m pytest -q -n auto --dist worksteal $(ARGS)

# The tests of the GPU's kernels again, on the PTX that NVIDIA's own OpenCL compiler makes.
test-nvidia: test-tools
	$(IN_SOURCE) -m bench.nvidia
	$(IN_SOURCE) -m pytest -q -n auto --dist worksteal --nvidia-compiler $(ARGS) \
		$(foreach name,contract bits box element_types groups products_and_angles radius, \
			tests/search/test_$(name).py) \
		tests/test_metrics.py tests/codegen/test_gpu_kernels.py tests/codegen/test_tensor.py

# A stand-in for NVIDIA's driver, for LD_LIBRARY_PATH. See tests/simulated_card/README.md.
simulated-card:
	$(INSTALL) --module tests.simulated_card.build

# A test of each dependency, in the oldest release that pyproject.toml allows, with an empty cache.
test-oldest: test-tools
	@cd "$(SOURCE)" && rm -rf build/oldest
	$(IN_SOURCE) -m pip install -q --no-deps --no-compile --only-binary :all: \
		--target build/oldest -r tests/oldest.txt
	@cd "$(SOURCE)" && PYTHONPATH="$$PWD/build/oldest" KNN_TEST_CACHE="$$PWD/build/oldest/cache" \
		.venv/bin/python -m pytest -q --disable-warnings tests/test_dependencies.py \
		"tests/search/test_contract.py::test_uniform_points[filter8-never-narrow]" \
		"tests/search/test_contract.py::test_uniform_points[tree-never-opencl-narrow]" \
		"tests/search/test_bits.py::test_groups_changes_a_file_and_a_pickle[hamming]" \
		tests/runtime/test_native.py::test_threadpoolctls_limit_ends_with_its_block \
		tests/sklearn/test_estimators.py::test_data_frames_with_text_labels_and_several_outputs \
		tests/sklearn/test_estimators.py::test_outliers_and_the_functions \
		tests/store/test_langchain.py::test_documents_come_back_from_the_folder \
		tests/tasks/test_exports.py::test_a_workbook \
		"tests/tasks/test_vectors.py::test_every_format_in_and_out[hdf5]" \
		tests/tasks/test_evaluate.py::test_the_picture_shows_the_most_confused_of_many_labels \
		tests/parallel/test_mpi.py::test_shards_share_one_scale

lint: test-tools
	$(IN_SOURCE) -m ruff check .
	$(IN_SOURCE) -m ruff format --check .
	$(IN_SOURCE) -m mypy

bench: bench-tools
	$(IN_SOURCE) -m bench.search
	$(IN_SOURCE) -m bench.runtimes
	$(IN_SOURCE) -m bench.graph
	$(IN_SOURCE) -m bench.program
	$(IN_SOURCE) -m bench.parsing
	$(IN_SOURCE) -m bench.startup
	$(IN_SOURCE) -m bench.latency
	$(IN_SOURCE) -m bench.first_run
	$(IN_SOURCE) -m bench.serving
	$(IN_SOURCE) -m bench.sparse
	$(IN_SOURCE) -m bench.restricted
	$(IN_SOURCE) -m bench.living
	$(IN_SOURCE) -m bench.cliffs
	$(IN_SOURCE) -m bench.predict

fuzz: test-tools
	$(IN_SOURCE) -m tests.fuzz $(ARGS)

registers: test-tools
	$(IN_SOURCE) -m bench.nvidia
	$(IN_SOURCE) -m bench.registers $(ARGS)

counts: test-tools
	$(IN_SOURCE) -m bench.nvidia
	$(IN_SOURCE) -m bench.counts
	$(IN_SOURCE) -m bench.roofline

rusticl:
	$(INSTALL) --extra check --borrow --module bench.rusticl $(ARGS)

# A Python that has the packages is used as it is: it needs no network, and may have PyTorch.
gpu-check:
	$(INSTALL) --extra check --borrow --module bench.gpu_check $(ARGS)

report:
	$(INSTALL) --extra plot --borrow --module bench.report $(ARGS)

dist:
	$(INSTALL) --extra core
	$(IN_SOURCE) -m tools.dist --login "$(LOGIN)" $(if $(filter 0,$(WHEELS)),--no-wheels) \
		$(if $(LAB_PYTHON),--python "$(LAB_PYTHON)")

clean:
	$(INSTALL) --clean

test-tools:
	$(INSTALL) --extra test

bench-tools:
	$(INSTALL) --extra bench

# Every target sets up what it needs in .venv. `make demo PYTHON=python3.12` picks the interpreter.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
RUN := .venv/bin/python -m
BUILD := $(RUN) pip install -q --disable-pip-version-check --no-deps --no-build-isolation -e .
NATIVE_SOURCES := $(shell find cuzk -name '*.cpp' -o -name '*.hpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: demo test test-slow test-newest-prefect test-compilers test-long test-gpu test-sanitized lint native \
	conformance fuzz bench-gpu freeze
.DEFAULT_GOAL := native
.NOTPARALLEL:

demo: .venv/.built
	@.venv/bin/python .ci/install.py gpu
	$(RUN) cuzk demo

# One more than two cores, since the tests of servers spend time waiting.
TEST_WORKERS ?= 3
IN_PARALLEL = -n $(TEST_WORKERS) --dist loadfile --no-loadscope-reorder
test: .venv/.has-dev .venv/.built
	$(RUN) pytest $(IN_PARALLEL)

test-slow: .venv/.has-dev .venv/.built
	$(RUN) pytest -m 'slow and not long' $(IN_PARALLEL)

# constraints.txt holds the oldest Prefect that cuzk accepts. This environment has the newest, and
# borrows from .venv every package that the newest does not need a later version of.
NEWEST := build/newest-prefect
SITE_PACKAGES := -c 'import site; print(site.getsitepackages()[0])'
borrow = echo "import site; site.addsitedir('$$(.venv/bin/python $(SITE_PACKAGES))')" \
	> "$$($(1)/bin/python $(SITE_PACKAGES))/borrowed.pth"
test-newest-prefect: .venv/.has-dev .venv/.built
	$(RUN) venv --clear --without-pip $(NEWEST)
	$(call borrow,$(NEWEST))
	$(NEWEST)/bin/python -m pip install -q --disable-pip-version-check --upgrade 'prefect<4'
	$(NEWEST)/bin/python -c 'import prefect; print("Prefect", prefect.__version__)'
	$(NEWEST)/bin/python -m pytest -m 'not long' tests/rpc/test_poller.py \
		tests/service/test_serve.py -k 'poller or three_golden or cancelling'

# Every kernel for every generation of cards, with NVRTC 13. Then the oldest and the newest generation
# with NVRTC 12, in an environment that has the extra cuda12 and borrows the rest from .venv.
CUDA12 := build/cuda12
COMPILER_TESTS := -m pytest -n auto -m long tests/backends/test_compiler.py
test-compilers: .venv/.has-dev .venv/.has-cuda13 .venv/.built
	.venv/bin/python $(COMPILER_TESTS)
	$(RUN) venv --clear --without-pip $(CUDA12)
	$(call borrow,$(CUDA12))
	$(CUDA12)/bin/python .ci/install.py cuda12
	$(CUDA12)/bin/python $(COMPILER_TESTS) -k 'sm_75 or sm_120 or nvrtc_is_the_one'

test-long: .venv/.has-dev .venv/.built
	$(RUN) pytest -m long $(IN_PARALLEL)

test-gpu: .venv/.has-dev .venv/.built
	@.venv/bin/python .ci/install.py gpu
	$(RUN) pytest -m gpu --require-gpu

# The native code's tests under AddressSanitizer and UndefinedBehaviorSanitizer, with GCC.
# Python is not built with them, so their runtime is preloaded. The usual build is put back after.
# NVRTC does not find its builtins under that runtime, and its tests run none of our native code.
NATIVE_TESTS ?= tests/backends tests/circuit tests/filecoin tests/fuzz tests/keys/test_check.py \
	--ignore=tests/backends/test_compiler.py
SANITIZERS = $(foreach library,libasan.so libstdc++.so,$(shell $(CXX) -print-file-name=$(library)))
test-sanitized: .venv/.has-dev
	@rm -f .venv/.built
	$(BUILD) -C build-dir=build/sanitized -C cmake.define.CUZK_SANITIZE=ON -C install.strip=false
	LD_PRELOAD="$(SANITIZERS)" ASAN_OPTIONS=detect_leaks=0 $(RUN) pytest --capture=sys $(NATIVE_TESTS); \
		status=$$?; $(BUILD) && touch .venv/.built && exit $$status

lint: .venv/.has-dev
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	.venv/bin/lint-imports

# `make bench-gpu ROWS="msm porep"`; benchmarks/__main__.py has the names.
bench-gpu: .venv/.built
	@.venv/bin/python .ci/install.py gpu
	$(RUN) benchmarks $(ROWS)

# `make fuzz TARGETS=c1 FUZZ_SECONDS=3600`; tests/fuzz/targets.py has the names.
FUZZ_SECONDS ?= 60
fuzz: .venv/.has-fuzz .venv/.built
	$(RUN) tests.fuzz --seconds $(FUZZ_SECONDS) $(TARGETS)

# Needs Rust. With VK=, PROOF= and PUBLIC=, it checks that one proof instead.
conformance: .venv/.built
ifdef PROOF
	$(RUN) conformance verify "$(VK)" "$(PROOF)" "$(PUBLIC)"
else
	$(RUN) conformance prove
	$(RUN) conformance aggregate
	$(RUN) conformance inputs
endif

# As a release is cut, once its version is in pyproject.toml.
freeze: .venv/.has-dev .venv/.built
	$(RUN) tests.release.freeze

native: .venv/.has-base
	$(BUILD)
	@touch .venv/.built

.venv/.built: .venv/.has-base CMakeLists.txt $(NATIVE_SOURCES)
	$(BUILD)
	@touch $@

# .venv/.has-EXTRA stands for the dependencies with that extra of pyproject.toml.
.venv/.has-%: pyproject.toml constraints.txt | .venv/bin/python
	@.venv/bin/python .ci/install.py $(filter-out base,$*)
	@touch $@

.venv/bin/python:
	@test -n "$(PYTHON)" || { echo "cuzk needs Python 3.11 or later; name one with PYTHON=" >&2; exit 2; }
	$(PYTHON) -m venv .venv || { rm -f $@; exit 1; }

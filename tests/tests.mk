# Installs what the tests need, and runs them, the benchmarks and the linters. See docs/development.md.

JOBS ?= 4
T ?= tests/e2e
VENV := $(CACHE)/venv
ISOLATE := tests/tools/isolate.sh
PYTHON := $(VENV)/bin/python -B
# For a script that is no test, but uses the harness.
WITH_HARNESS := $(ISOLATE) env PYTHONPATH=tests:tests/e2e $(PYTHON)
PYTEST := $(ISOLATE) $(PYTHON) -m pytest -c tests/pytest.ini --rootdir .
PYTEST_PARALLEL = $(PYTEST) -n $(JOBS) --dist worksteal

SUBMAKE = $(MAKE) --no-print-directory
# More jobs than cores, since many wait for a download or the disk. The caller's own -j stands.
PARALLEL = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell expr $$(nproc) + 2)) --output-sync

# --- What is installed

QUICK_PARTS := tools servers clients schemas service azure gcs oauth cuda prometheus clang wheel
TEST_PARTS := $(QUICK_PARTS) tensorflow torch jax browser docker
RARE_PARTS := deepspeed dist mpi nomad slurm spark
PARTS := $(TEST_PARTS) $(RARE_PARTS) bench

.PHONY: test-deps $(PARTS:%=deps-%)

test-deps: $(PARTS:%=deps-%)

$(PARTS:%=deps-%): deps-%:
	@tests/tools/install.sh $(CACHE) $*

# --- The suites. Each first builds all that it needs, so that no compiler competes with a test's deadline.

# The markers of tests/pytest.ini that take an end-to-end test from `make test` to `make test-rare`.
RARE := scheduler or dist or soak or rare
SLOW := tensorflow or torch or jax or docker or browser

.PHONY: quick test test-rare test-full e2e unit test-programs test-build rare-build dist-tests

# Most of their tests wait, and use a tenth of a core.
quick test: private JOBS = 6

quick:
	@+$(SUBMAKE) $(PARALLEL) $(QUICK_PARTS:%=deps-%) all test-programs instrumented unit
	$(PYTEST_PARALLEL) -m 'not ($(SLOW) or $(RARE))' tests/e2e

test:
	@+$(SUBMAKE) $(PARALLEL) test-build
	@+$(SUBMAKE) $(PARALLEL) unit test-sanitize-short
	$(PYTEST_PARALLEL) -m 'not ($(RARE))' tests/e2e

test-rare:
	@+$(SUBMAKE) $(PARALLEL) rare-build
	$(PYTEST_PARALLEL) -m '$(RARE)' tests/e2e
	@+$(SUBMAKE) test-sanitize
	@+$(SUBMAKE) test-threads

test-full:
	@+$(SUBMAKE) test
	@+$(SUBMAKE) test-rare

# The second argument, if a file that T names holds the first.
if_named = $(if $(shell grep -rls '$(1)' /dev/null $(filter tests/%,$(subst ::, ,$(T)))),$(2))

e2e: test-deps all test-programs $(call if_named,mark\.docker,images) $(call if_named,mark\.dist,dist-tests) \
		$(call if_named,mark\.soak,$(SOAK)/tfsup) $(call if_named,build/instrumented,instrumented) \
		$(call if_named,tfsup-frameworks,image-frameworks)
	$(PYTEST) $(T)

unit: $(UNIT_TESTS) | sim sim-saves fake-gpus deps-tools
	@set -e; for test in $^; do echo "$$test"; "$$test"; done

test-programs: $(TEST_PROGRAMS) $(BUILD)/tfsup-docs $(SIM)/sim fake-gpus wheel

test-build: all images $(TEST_PARTS:%=deps-%) test-programs $(UNIT_TESTS) instrumented

rare-build: test-build $(RARE_PARTS:%=deps-%) dist-tests image-frameworks $(SOAK)/tfsup threads-build

dist-tests: packages | deps-dist
	@+$(SUBMAKE) ARCH=arm64 emulated-programs

# --- Sanitizers, fuzzing, chaos and the soak. See docs/testing.md.

F ?= $(FUZZ_TARGETS)
FUZZ_SECONDS ?= 600
CHAOS_SEEDS ?= $(shell seq 0 19)

# The build, the number of seeds, and pytest's arguments.
run_instrumented = mkdir -p $(1)/records && $(ISOLATE) tests/sanitize/run.sh $(1) $(2) $(PYTEST_PARALLEL) $(3)

.PHONY: test-sanitize test-sanitize-short test-threads coverage fuzz chaos soak

test-sanitize: test-deps all test-programs instrumented
	$(call run_instrumented,$(INSTRUMENTED),2000,$(T))

# The slice has each helper and each kind of store at least once.
test-sanitize-short: $(QUICK_PARTS:%=deps-%) all test-programs instrumented
	@$(call run_instrumented,$(INSTRUMENTED),100,$(addprefix tests/e2e/,$(file <tests/sanitize/slice.txt)))

# Clang 14's ThreadSanitizer cannot start where the kernel randomizes more than 28 bits of an address.
test-threads: private ISOLATE += setarch --addr-no-randomize
test-threads: $(QUICK_PARTS:%=deps-%) all test-programs threads-build
	@$(call run_instrumented,$(THREADS),threads,$(addprefix tests/e2e/,$(file <tests/sanitize/threads.txt)))

# The short runs of the fuzz targets need the other build.
coverage: test-deps all test-programs coverage-build instrumented
	@rm -f $(COVERAGE)/records/*.profraw
	$(call run_instrumented,$(COVERAGE),2000,$(T)); status=$$?; \
		$(PYTHON) tests/sanitize/coverage.py $(COVERAGE) $(REPORTING) && exit $$status

fuzz: deps-tools
	@+$(SUBMAKE) instrumented I='$(F:%=fuzz/%)'
	@$(ISOLATE) $(PYTHON) tests/fuzz/run.py --seconds $(FUZZ_SECONDS) $(INSTRUMENTED)/fuzz $(BUILD)/corpus $(F)

chaos: deps-tools deps-service images
	$(WITH_HARNESS) -m chaos --jobs $(JOBS) $(BUILD)/chaos \
		$(if $(SEED),--again $(SEED),$(CHAOS_SEEDS))

soak: deps-tools deps-servers $(SOAK)/tfsup
	$(ISOLATE) env SOAK_RESTARTS=1200 $(PYTEST) -s tests/e2e/robustness/test_soak.py

# --- Other runs of the binary

# `make bench B=startup` runs just one. See docs/benchmarks.md.
B ?= *

# `make traces TRACES=dcp` records just one. See docs/testing.md.
TRACES ?= $(patsubst tests/fixtures/traces/%.json.xz,%,$(wildcard tests/fixtures/traces/*.json.xz))

.PHONY: test-gpu bench demo screenshot traces

test-gpu: all $(GPU_TESTS)/allocate deps-cuda
	@$(ISOLATE) tests/gpu/on-hardware.sh $(BUILD)/tfsup $(GPU_TESTS)/allocate \
		$(CACHE)/cuda/lib/python3*/site-packages/nvidia/cuda_runtime/lib/libcudart.so.12

bench: $(addprefix deps-,tools servers clients tensorflow torch service gcs azure bench) all
	@status=0; for file in tests/bench/bench_$(B).py; do $(ISOLATE) $(PYTHON) "$$file" || status=1; done; exit $$status

demo: all deps-tensorflow
	@$(VENV)/bin/python images/tensorflow/demo.py $(BUILD)/tfsup $(BUILD)/demo

screenshot: deps-tools deps-browser all
	$(WITH_HARNESS) tests/tools/screenshot.py docs/status.png

traces: $(addprefix deps-,tools tensorflow torch jax deepspeed) all
	$(WITH_HARNESS) tests/tools/record_traces.py $(TRACES)

# --- Linters

.PHONY: lint lint-c lint-shell lint-python format

lint: lint-c lint-shell lint-python

# One stamp for each file, remade when its object is.
$(BUILD)/tidy/%.ok: $(BUILD)/obj/%.o .clang-tidy | deps-tools
	@mkdir -p $(@D) && echo "clang-tidy $*.c"
	@clang-tidy --quiet $*.c -- $(SOURCE_FLAGS) -Wno-unknown-warning-option >$@.log 2>&1 || { cat $@.log; exit 1; }
	@touch $@

lint-c: $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES))) | deps-tools
	@clang-format --dry-run --Werror $(C_FILES)

lint-shell: deps-tools
	shellcheck .ci/run $(shell find images compose tests docs -name '*.sh')

# mypy needs the types of NumPy, which comes with TensorFlow, and those of the wheel's builder.
lint-python: deps-tools deps-tensorflow deps-wheel
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy $(shell find images src -name '*.py')

format:
	clang-format -i $(C_FILES)

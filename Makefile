# `make demo` and `make test` need only Rust, g++, make and Python; they set up the rest in .venv.

PYTHON ?= python3
# The release that `tch` is built for.
DEV_TORCH := 2.15.0
TORCH ?= $(DEV_TORCH)

VENV := $(CURDIR)/.venv
export VIRTUAL_ENV := $(VENV)
export PATH := $(VENV)/bin:$(PATH)
export LIBTORCH_USE_PYTORCH := 1
# With no cached bytecode, each of the hundreds of interpreters that the tests start compiles torch.
unexport PYTHONDONTWRITEBYTECODE

PY := $(VENV)/bin/python
# Two processes share the cores, so their OpenMP threads must not spin.
PYTEST := OMP_WAIT_POLICY=passive $(PY) -m pytest --numprocesses 2 --dist loadfile
INSTALL := $(VENV)/bin/uv pip install --quiet
TORCH_DIR = $(shell $(PY) -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/torch
NATIVE := Cargo.toml Cargo.lock python/hatch_build.py python/symsum/_layer.py $(shell find src cpp -type f)
CPP := $(shell find cpp tests -name '*.cpp' -o -name '*.h' -o -name '*.c' | grep -v /target/)

.PHONY: demo install test test-rust test-python test-consumers test-quick test-wheel test-opinfo test-huge test-valgrind \
	test-asan test-aarch64 fuzz lint format header bench wheel release gpu-wheels gpu-check
# Cargo and CMake count the cores for themselves.
unexport MAKEFLAGS MFLAGS

demo: install
	$(PY) python/examples/detect_peaks.py
	$(PY) python/examples/deep_digits.py

test: test-python test-rust test-consumers

QUICK := activations autograd paired reductions search spellings switch_parity
test-quick: install $(VENV)/.dev
	cargo test --locked --release --test kernels
	$(PYTEST) $(QUICK:%=tests/python/test_%.py)

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet uv
	$(INSTALL) torch==$(DEV_TORCH) -r pyproject.toml --extra examples --group build
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) torch==$(DEV_TORCH) -r pyproject.toml --group test --group lint --extra bench
	touch $@

python/symsum/_native/installed: $(VENV)/.base $(NATIVE)
	@echo "Compiling the kernels and the torch layer, which takes a few minutes."
	$(INSTALL) --no-build-isolation --no-deps --reinstall-package symsum --editable .
	touch $@

install: python/symsum/_native/installed

# The examples in the kernels' crates link symsum too, but have no search path of their own for torch.
test-rust: $(VENV)/.base
	cargo test --locked --features torch --tests
	LD_LIBRARY_PATH=$(TORCH_DIR)/lib cargo test --locked --features torch --doc

test-python: install $(VENV)/.dev
	$(PYTEST)

# Building a test beside `consumer-torch` gives its dependencies the features that they have in
# `test-rust`. Otherwise Cargo would compile the kernels and the layer again. The Python tests have
# an optimised layer, so here it is compiled with no optimisation, in half the time.
test-consumers: $(VENV)/.dev
	cmake -S cpp -B build/layer -DCMAKE_PREFIX_PATH=$(TORCH_DIR) -DCMAKE_INSTALL_PREFIX=$(CURDIR)/build/prefix \
		-DCMAKE_BUILD_TYPE=None
	cmake --build build/layer --target install
	cmake -S tests/consumers/cpp -B build/cpp "-DCMAKE_PREFIX_PATH=$(CURDIR)/build/prefix;$(TORCH_DIR)"
	cmake --build build/cpp
	build/cpp/consumer
	$(CC) -std=c11 -Wall -Wextra -Werror tests/consumers/c/main.c -Icpp/include build/prefix/lib/libsymsum.a -lm -o build/c-consumer
	build/c-consumer
	cargo run --locked --release --package consumer
	cargo build --locked --workspace --features torch --bin consumer-torch --test torch
	LD_LIBRARY_PATH=$(TORCH_DIR)/lib "$${CARGO_TARGET_DIR:-target}/debug/consumer-torch"

wheel: $(VENV)/.base
	$(VENV)/bin/uv build --wheel --out-dir dist

# Needs micromamba, and downloads six torches.
release: $(VENV)/.base
	$(INSTALL) --group release
	$(PY) python/release.py

# Installs the newest wheel in dist/ beside torch $(TORCH), and runs the Python tests on it. The
# import cannot compile a layer, for want of a cache.
test-wheel: WHEEL_ENV := $(CURDIR)/build/torch-$(TORCH)
test-wheel: $(VENV)/.base
	$(VENV)/bin/uv venv --quiet --clear $(WHEEL_ENV)
	$(INSTALL) --python $(WHEEL_ENV) torch==$(TORCH) --group test "$$(ls -t dist/*manylinux*.whl | head -1)[bench,examples]"
	SYMSUM_CACHE_DIR=/dev/null/none OMP_WAIT_POLICY=passive $(WHEEL_ENV)/bin/python -m pytest \
		--numprocesses 2 --dist loadfile -m 'not install' -p no:cacheprovider $(TESTS)

test-opinfo: install $(VENV)/.dev
	$(INSTALL) expecttest hypothesis
	$(PY) -m pytest tests/python/opinfo.py

test-huge: install $(VENV)/.dev
	$(PY) -m pytest --huge -k two_to_the_31

# Needs valgrind.
test-valgrind:
	cargo test --locked --test kernels \
		--config 'target."cfg(unix)".runner = "valgrind --quiet --error-exitcode=1 --partial-loads-ok=no"'

# RUSTC_BOOTSTRAP lets a stable compiler use AddressSanitizer. Naming the target keeps it out of
# the build scripts. One test asks for more memory than there is.
test-asan:
	ASAN_OPTIONS=allocator_may_return_null=1 RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=address \
		cargo test --locked --lib --test kernels --target $$(rustc --print host-tuple)

# Needs qemu-user, gcc-aarch64-linux-gnu, and Rust's standard library for the target.
test-aarch64: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER := aarch64-linux-gnu-gcc
test-aarch64: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER := qemu-aarch64 -L /usr/aarch64-linux-gnu
test-aarch64:
	cargo test --locked --target aarch64-unknown-linux-gnu --lib --test kernels

# Needs cargo-fuzz.
SECONDS_TO_FUZZ ?= 300
fuzz: tests/fuzz/corpus/abi
	RUSTC_BOOTSTRAP=1 cargo fuzz run --fuzz-dir tests/fuzz -O abi -- -max_total_time=$(SECONDS_TO_FUZZ)

# Random seeds: from an empty corpus, the fuzzer takes long to reach a large tensor.
tests/fuzz/corpus/abi:
	mkdir -p $@
	head -c 400000 /dev/urandom | split --bytes 200 --suffix-length 3 - $@/seed-

lint: $(VENV)/.dev
	cargo fmt --all --check
	cargo fmt --manifest-path tests/fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets --features torch -- -D warnings
	cargo clippy --locked --manifest-path tests/fuzz/Cargo.toml -- -D warnings
	clang-format --dry-run --Werror $(CPP)
	ruff format --check
	ruff check
	mypy

format: $(VENV)/.dev
	cargo fmt --all
	cargo fmt --manifest-path tests/fuzz/Cargo.toml
	clang-format -i $(CPP)
	ruff check --fix-only
	ruff format

header:
	UPDATE_HEADER=1 cargo test --test header

bench: install $(VENV)/.dev
	$(PY) -m symsum bench

# Everything that `gpu-check` needs besides torch and NumPy, for a machine with no network.
gpu-wheels: wheel
	$(PY) -m pip download --quiet --dest dist --only-binary :all: --platform any \
		platformdirs py-cpuinfo pytest rich wrapt

# Uses the machine's own Python and torch, and no Rust.
gpu-check: export PYTHONPATH := $(CURDIR)/build/gpu
gpu-check: PATH := $(subst $(VENV)/bin:,,$(PATH))
gpu-check:
	$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target build/gpu dist/*.whl
	$(PYTHON) -m pytest tests/python/test_gpu.py -k test_device
	$(PYTHON) -m symsum bench activation --device cuda --json build/gpu.json

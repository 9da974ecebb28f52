# `make run` and `make test` work on a fresh Debian or Ubuntu machine that has Go
# and make. Each target installs what it lacks, and says so first.

export CGO_ENABLED ?= 0

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
BUILD = go build -trimpath -ldflags '-s -w -X github.com/clfleet/clfleet/internal/version.stamp=$(VERSION)'

LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)/golangci-lint
RUFF_VERSION := 0.16.9
RUFF ?= bin/ruff-$(RUFF_VERSION)/bin/ruff
PYTHON ?= bin/python/bin/python

PACKAGES ?= ./...
# A package's tests start brokers and kernels, which use every core they find.
TESTFLAGS ?= -p 2 -timeout 30m

.PHONY: bench build run test test-go test-python conda cover differ drivers fault slurm soak lint dist clean opencl

build:
	$(BUILD) -o bin/ ./cmd/submit ./cmd/worker

run: opencl
	bin/submit run examples/mandelbrot/job.yaml --out out/mandelbrot --overwrite
	@echo 'The picture is $(CURDIR)/out/mandelbrot/picture.png'

test: test-go test-python

test-go: opencl $(PYTHON)
	@scripts/ensure-formats
	@command -v oclgrind >/dev/null || scripts/install-packages "The tests of --sanitize need Oclgrind" oclgrind
	skip=$$(scripts/ensure-chromium) && go test $$skip $(TESTFLAGS) $(PACKAGES)

test-python: opencl $(PYTHON)
	@scripts/ensure-formats
	$(PYTHON) -m pytest -q python

# The statements that `make test` reaches in any process. The table and the profiles stay in bin/cover.
cover: $(PYTHON)
	$(PYTHON) scripts/cover.py bin/cover $(MAKE) --keep-going test PYTHON='$(abspath $(PYTHON))'

# Each driver is installed under bin/drivers, and the system's own are left as they are.
DRIVERS ?= pocl pocl5 intel rusticl
drivers: PACKAGES = ./gpu/executor/... ./examples
drivers: opencl
	@failed=; for driver in $(DRIVERS); do \
		echo "Testing on $$driver"; \
		scripts/drivers $$driver go test -count 1 $(TESTFLAGS) $(PACKAGES) || failed="$$failed $$driver"; \
	done; \
	[ -z "$$failed" ] || { echo "Failed on:$$failed" >&2; exit 1; }

# Runs the README's example from a wheel in a new conda environment, without root or the system's libraries.
conda: build $(PYTHON)
	PYTHON='$(PYTHON)' scripts/check-conda

# SEED=n repeats the runs and faults of an earlier time; 0 picks a seed.
SEED ?= 0
fault: opencl
	go test -v -count 1 -timeout 30m -run TestFaults ./test/system -seed $(SEED) -jobs 1000000 -faults 200

# Compares generated cases with a plain reference, from case SEED on. CLFLEET_TEST_DEVICE picks the device.
CASES ?= 20000
differ: opencl $(PYTHON)
	go test -c -o bin/ ./test/differ
	PYTHON='$(abspath $(PYTHON))' scripts/differ bin $(SEED) $(CASES)

# Takes a run through a Slurm of one node, which it installs, starts on loopback and stops.
slurm: opencl
	scripts/check-slurm bin

SOAK ?= 20m
soak: opencl
	go test -v -count 1 -timeout 0 -run TestSoak ./test/system -soak $(SOAK)

lint: $(LINT) $(RUFF) $(PYTHON)
	go vet $(PACKAGES)
	$(LINT) run $(PACKAGES)
	$(RUFF) check .
	$(PYTHON) -m mypy --config-file python/pyproject.toml python/src python/hatch_build.py

# BENCH names flags and suites: see docs/performance.md.
BENCH ?= -chart docs/images/peers.svg peers
bench: opencl
	go build -o bin/ ./bench
	$(if $(filter peers python hosts volumes,$(BENCH)),export PEERS_ENV && PEERS_ENV=$$(bench/peers/setup) &&) bin/bench $(BENCH)

dist: $(PYTHON)
	PYTHON='$(PYTHON)' scripts/dist '$(or $(VERSION),devel)' $(BUILD)

clean:
	rm -rf bin dist

opencl: build
	@scripts/ensure-opencl bin/worker

$(LINT):
	@echo 'Installing golangci-lint $(LINT_VERSION) into $(@D)'
	CGO_ENABLED= GOBIN='$(CURDIR)/$(@D)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(RUFF):
	@command -v micromamba >/dev/null || { echo 'Installing ruff needs micromamba. With one of your own: make lint RUFF=$$(command -v ruff)' >&2; exit 1; }
	@echo "Installing conda-forge's ruff $(RUFF_VERSION) into bin"
	micromamba create --yes --quiet --prefix '$(CURDIR)/bin/ruff-$(RUFF_VERSION)' --override-channels --channel conda-forge ruff=$(RUFF_VERSION)

bin/python/bin/python: python/environment.yml
	@command -v micromamba >/dev/null || { echo 'Installing the Python tools needs micromamba. With a Python that has those of $<: make PYTHON=$$(command -v python3)' >&2; exit 1; }
	@echo "Installing Python and the tools of $< from conda-forge into bin"
	micromamba create --yes --quiet --prefix '$(CURDIR)/bin/python' --override-channels --channel conda-forge --file $<
	@touch $@

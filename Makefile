# Given Rust, Python 3 and make, each target installs what else it needs into .tools.
TOOLS := $(CURDIR)/.tools
UV := $(TOOLS)/uv/bin/uv
PYTHON := $(TOOLS)/test/bin/python
STACK ?= lambda-jobs
HANDLER ?= sqs
EVENT ?= tests/events/$(HANDLER).json
# Always spelled out, because the build and the stack must agree on it.
ARCHITECTURE := $(or $(filter Architecture=%,$(PARAMETERS)),Architecture=x86_64)

# cargo-lambda finds zig through the first python3 on PATH.
export PATH := $(TOOLS)/build/bin:$(PATH)
export PYTHONPATH := $(CURDIR)/tests
export PYTHONDONTWRITEBYTECODE := 1

STACK_TOOLS := .tools/build/ready .tools/sam/ready .tools/test/ready

.PHONY: help run dev invoke deploy smoke test lint test-rust test-e2e test-upgrade soak bench binaries servers

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

run: $(STACK_TOOLS) binaries ## Deploy to a local emulator, run sample jobs, show what became of them, and stop
	@$(PYTHON) -m local.run

dev: $(STACK_TOOLS) binaries ## Deploy to a local emulator, and leave it up until Ctrl-C
	@$(PYTHON) -m local.dev

invoke: .tools/build/ready .tools/test/ready ## Run one sample event under cargo lambda: HANDLER=sqs|sns|schedule, EVENT=FILE
	@$(PYTHON) -m local.invoke $(HANDLER) $(EVENT)

deploy: .tools/build/ready .tools/sam/ready ## Deploy to your AWS account: STACK=NAME, PARAMETERS="Fifo=true Memory=512"
	.tools/sam/bin/sam build --parameter-overrides $(ARCHITECTURE)
	@.tools/sam/bin/sam deploy --stack-name $(STACK) --resolve-s3 --capabilities CAPABILITY_IAM --confirm-changeset \
		--no-fail-on-empty-changeset --parameter-overrides $(ARCHITECTURE) $(filter-out Architecture=%,$(PARAMETERS))

smoke: .tools/test/ready binaries ## Check, on a stack in your AWS account, what no emulator can confirm: STACK=NAME
	@$(PYTHON) -m smoke $(STACK)

test: lint test-rust test-e2e ## Lint, and run every test, those on the deployed local stack included

lint: .tools/test/ready .tools/sam/ready ## rustfmt, clippy, rustdoc, ruff, mypy and cfn-lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --test servers --locked -- -D warnings
	cd tests/bench/peers/rust && cargo fmt --check && cargo clippy --locked --target-dir $(CURDIR)/target/peer -- -D warnings
	cargo clippy -p lambda-jobs --no-default-features --locked -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --no-deps --locked -p lambda-jobs -p lambda-jobs-flows -p lambda-jobs-laravel -p lambda-jobs-cli
	.tools/test/bin/ruff check tests
	.tools/test/bin/ruff format --check tests
	cd tests && $(TOOLS)/test/bin/mypy
	$(PYTHON) -m local.lint_template

test-rust: .tools/test/ready servers ## The Rust tests: engine, properties, stores, simulation and the docs' examples
	SIMULATED_JOBS=20000 cargo test --workspace --locked
	$(PYTHON) -m local.with_servers cargo test --workspace --locked --test servers

test-e2e: $(STACK_TOOLS) binaries servers ## The tests that drive real binaries: ONLY="-k laravel" picks some
	$(PYTHON) -m pytest tests/e2e $(ONLY)

test-upgrade: $(STACK_TOOLS) binaries ## Build the last release from git, deploy it locally, update it and roll it back
	$(PYTHON) -m pytest tests/upgrade

soak: $(STACK_TOOLS) binaries ## The long fault simulation, then 20,000 jobs through the local stack while it is killed
	SIMULATED_JOBS=500000 SIMULATED_FLOWS=10000 PROPTEST_CASES=20000 cargo test --workspace --locked --test all -- --nocapture simulation:: fuzz::
	$(PYTHON) -m local.soak

bench: .tools/test/ready .tools/bench/ready servers ## Time the release binaries beside their peers: ONLY="handlers"
	cargo build --release --workspace --locked
	.tools/bench/bin/python -m bench $(ONLY)

binaries:
	cargo build --workspace --locked

servers:
	@tests/local/install-servers.sh
	@tests/local/install-laravel-13.sh $(TOOLS)/laravel-13

$(UV):
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet --disable-pip-version-check uv==0.14.1

# One environment for each file in tests/requirements, because their pins conflict.
.tools/%/ready: tests/requirements/%.txt | $(UV)
	$(UV) venv --quiet --clear --python $(TOOLS)/uv/bin/python .tools/$*
	$(UV) pip install --quiet --python .tools/$* -r $<
	@touch $@

# Each target installs what it needs.

CARGO := scripts/with-rust cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
NPM := npm --prefix end2end
NODE_MODULES := end2end/node_modules/.package-lock.json
VENV := .venv/.installed

# The modules of Rust tests that `test` leaves to `test-slow`.
SLOW := connector_conformance:: faults:: memory:: model:: notify:: operating:: outages:: soak:: \
	sql_corners:: sql_fresh:: sql_go_ahead:: sql_property::
# The tests that `check` also leaves out, because they need PostgreSQL or nginx.
NEED_SERVERS := postgres sql_sessions:: tls::
TEST_RUST := scripts/with-nginx scripts/with-postgres $(CARGO) test --locked --workspace

# Asking for examples turns on the features of the tests' dependencies. The binary is then the one
# that `cargo test` builds, and neither build undoes the other.
BUILD := $(CARGO) build --locked --workspace --bins --examples

.PHONY: demo check test test-slow lint test-rust test-browser test-model conformance bench soak dist format

demo:
	$(BUILD)
	@$(TARGET)/debug/countersign demo

check: lint
	$(CARGO) test --locked --workspace -- $(addprefix --skip ,$(SLOW) $(NEED_SERVERS))

test: lint test-rust test-browser

lint: $(NODE_MODULES) $(VENV)
	scripts/install shellcheck:shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) clippy --locked --package countersign-app --features hydrate \
		--target wasm32-unknown-unknown -- -D warnings
	$(NPM) run lint
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy --strict recipes end2end/*.py
	shellcheck scripts/* .ci/run

# With ONLY=NAME, this runs the tests whose names contain NAME, slow or not.
test-rust:
	$(TEST_RUST) -- $(or $(ONLY),$(addprefix --skip ,$(SLOW)))

test-slow:
	$(TEST_RUST) -- $(SLOW)
	$(CARGO) test --locked --release --package countersign-assets

test-browser: $(NODE_MODULES) $(VENV)
	test -n "$$CHROMIUM" || scripts/install chromium:chromium
	scripts/install openssl:openssl
	$(BUILD)
	COUNTERSIGN=$(abspath $(TARGET))/debug/countersign $(NPM) test

# Apart from `test`, since the suite needs a newer Node than Debian's.
conformance: $(NODE_MODULES)
	$(BUILD)
	COUNTERSIGN=$(abspath $(TARGET))/debug/countersign scripts/with-node $(NPM) run conformance

# Apart from `test`, since it needs an OpenAI-compatible server at MODEL_URL.
test-model: $(NODE_MODULES)
	$(BUILD)
	COUNTERSIGN=$(abspath $(TARGET))/debug/countersign $(NPM) run model

# Its databases go beside the build, since the system's temporary folder may be in memory.
bench: $(NODE_MODULES)
	test -n "$$CHROMIUM" || scripts/install chromium:chromium
	mkdir -p $(TARGET)/tmp
	TMPDIR=$(abspath $(TARGET))/tmp scripts/with-peers scripts/with-postgres \
		$(CARGO) bench --locked --profile dist --workspace --bench '*'
	COUNTERSIGN=$(abspath $(TARGET))/dist/countersign $(NPM) run bench

# `make test-slow` has a short form.
soak:
	$(CARGO) build --locked --release
	KILLS=1000 COUNTERSIGN=$(abspath $(TARGET))/release/countersign \
		$(TEST_RUST) --test all -- --nocapture soak::

dist:
	$(CARGO) build --locked --profile dist
	scripts/pack $(TARGET)/dist/countersign $(TARGET)/dist

format: $(NODE_MODULES) $(VENV)
	$(CARGO) fmt --all
	$(NPM) run format
	.venv/bin/ruff check --select I --fix
	.venv/bin/ruff format

$(NODE_MODULES): end2end/package-lock.json
	scripts/install node:nodejs npm:npm
	$(NPM) ci --no-audit --no-fund

# Debian's python3 comes without ensurepip, which has no program to look for.
$(VENV): requirements.txt
	python3 -c 'import ensurepip' 2>/dev/null || scripts/install ensurepip:python3-venv
	python3 -m venv --clear .venv
	.venv/bin/pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	touch $@

# Each target installs what it needs.

CARGO := scripts/with-rust cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
NPM := npm --prefix end2end
NODE_MODULES := end2end/node_modules/.package-lock.json

.PHONY: demo test lint test-rust test-browser bench format

demo:
	$(CARGO) build --locked --workspace
	@$(TARGET)/debug/countersign demo

test: lint test-rust test-browser

lint: $(NODE_MODULES)
	scripts/install shellcheck:shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) clippy --locked --package countersign-app --features hydrate \
		--target wasm32-unknown-unknown -- -D warnings
	$(NPM) run lint
	shellcheck scripts/* .ci/run

test-rust:
	scripts/with-postgres $(CARGO) test --locked --workspace

# `cargo test` builds the binary too, so this compiles nothing after test-rust.
test-browser: $(NODE_MODULES)
	test -n "$$CHROMIUM" || scripts/install chromium:chromium
	$(CARGO) test --locked --workspace --no-run --quiet
	COUNTERSIGN=$(abspath $(TARGET))/debug/countersign $(NPM) test

bench:
	$(CARGO) bench --locked --workspace --bench '*'

format: $(NODE_MODULES)
	$(CARGO) fmt --all
	$(NPM) run format

$(NODE_MODULES): end2end/package-lock.json
	scripts/install node:nodejs npm:npm
	$(NPM) ci --no-audit --no-fund

# The tests start engines in namespaces of their own, which takes root.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env env "PATH=$$PATH")
TOOLS := $(CURDIR)/.tools
LINT := $(TOOLS)/golangci-lint
LINT_VERSION := v2.15.0
ACTIONLINT := $(TOOLS)/actionlint

TEST_PACKAGES := busybox-static curl debootstrap gcc git git-lfs iproute2 iptables libc6-dev musl podman rootlesskit slirp4netns uidmap
# Real clients, and the servers that they need.
TEST_PACKAGES += default-jdk-headless maven openssh-client openssh-server postgresql python3-pip
TEST_PACKAGES += $(if $(wildcard /usr/bin/npm),,nodejs npm)
# Debian's engine, unless the machine has one.
TEST_PACKAGES += $(if $(wildcard /usr/bin/dockerd),,docker.io docker-compose)
CLUSTER_PACKAGES := busybox-static containernetworking-plugins curl gcc git iproute2 iptables libc6-dev musl openssl $(if $(wildcard /usr/bin/containerd),,containerd)
BENCH_PACKAGES := bubblewrap ripgrep socat squid

# install installs those of the Debian packages $(1) that are missing.
install = dpkg-query -W -f '$${db:Status-Status}\n' $(1) 2>&1 | grep -qvx installed || exit 0; \
	$(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(1)

.PHONY: build test test-go test-all test-kubernetes test-packages stress release quick lint lint-when-idle deps cluster-deps bench fuzz

build:
	go build -o bin/ ./cmd/sbx

# From an empty cache the linters compile for four minutes, so they take the CPU time that the tests leave.
test: deps
	@$(MAKE) --no-print-directory --jobs 2 test-go lint-when-idle

lint-when-idle:
	@nice -n 19 $(MAKE) --no-print-directory lint

test-go:
	go test -race $$(go list ./... | grep -v /e2e)
	$(SUDO) go test -race -count 1 -timeout 25m -parallel 4 -skip Kubernetes ./e2e $(E2E_FLAGS)

test-all: export E2E_FLAGS := -every-engine
test-all: test test-kubernetes test-packages

test-kubernetes: cluster-deps
	$(SUDO) go test -race -count 1 -timeout 10m -parallel 8 -run Kubernetes ./e2e

# Only what needs neither an engine nor root.
quick:
	go test -short ./...

lint: $(LINT) $(ACTIONLINT)
	go build ./...
	go vet -tags engine,packages,stress ./...
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/sbx
	GOARCH=arm64 go build -o /dev/null ./cmd/sbx
	GOOS=windows go build -o /dev/null ./cmd/sbx
	$(LINT) run
	@# actionlint checks an action through a workflow that uses it from the same repository.
	root=$$(mktemp -d) && trap 'rm -rf "$$root"' EXIT && mkdir -p "$$root/.git" "$$root/.github/workflows" && cp action.yml "$$root" && \
	sed 's|uses: seed-.*|uses: ./|' docs/examples/github.yml >"$$root/.github/workflows/gates.yml" && cd "$$root" && $(ACTIONLINT)

$(ACTIONLINT):
	GOBIN=$(TOOLS) go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12

$(LINT):
	GOBIN=$(TOOLS) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

deps:
	@$(call install,$(TEST_PACKAGES))
	@$(MAKE) --no-print-directory --silent $(TOOLS)/trixie-bin $(TOOLS)/agents

$(TOOLS)/agents:
	npm install --silent --no-save --no-audit --prefix $@.new @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 @google/gemini-cli@0.72.0 opencode-ai@1.19.5
	mv $@.new $@

# Debian 13's Docker 26.1 and containerd 1.7, which also run on Debian 12.
$(TOOLS)/trixie-bin:
	root=$$(mktemp -d) && trap '$(SUDO) rm -rf "$$root"' EXIT && \
	$(SUDO) debootstrap --download-only --variant=minbase --include=docker.io trixie "$$root" >/dev/null && \
	for deb in "$$root"/var/cache/apt/archives/docker.io_*.deb "$$root"/var/cache/apt/archives/containerd_*.deb; do \
		$(SUDO) dpkg-deb --extract "$$deb" "$$root/files" || exit; \
	done && \
	mkdir -p $@.new && cd "$$root/files/usr" && cp sbin/dockerd sbin/docker-proxy bin/containerd bin/containerd-shim-runc-v2 $@.new && mv $@.new $@

cluster-deps: $(TOOLS)/kubernetes
	@$(call install,$(CLUSTER_PACKAGES))

# conda installs the packages $(1) from conda-forge, into the folder that is the target.
conda = command -v micromamba >/dev/null || { echo 'this needs micromamba, to install $(1)' >&2; exit 1; }; \
	micromamba create --quiet --yes --prefix $@ --channel conda-forge $(1) || { rm -rf $@; exit 1; }

$(TOOLS)/kubernetes:
	@$(call conda,kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd)

$(TOOLS)/goreleaser:
	@$(call conda,goreleaser=2.11)

# Archives and Debian packages, in dist.
release: $(TOOLS)/goreleaser
	$(TOOLS)/goreleaser/bin/goreleaser release --snapshot --clean

test-packages: deps release
	$(SUDO) go test -tags packages -count 1 -run Packages ./e2e

stress: deps
	$(SUDO) go test -tags stress -count 1 -timeout 30m -v -run Stress ./e2e

bench: deps cluster-deps $(TOOLS)/node_modules/.bin/srt $(TOOLS)/npm-project
	@$(call install,$(BENCH_PACKAGES))
	$(SUDO) env "PATH=$$PATH:$(TOOLS)/node_modules/.bin" go test -run '^$$' -bench . -benchtime 1x -timeout 40m ./e2e

$(TOOLS)/node_modules/.bin/srt:
	npm install --no-save --prefix $(TOOLS) @anthropic-ai/sandbox-runtime@0.0.78

# A real package whose release has its tests: qs, with just the test runner and what the tests import.
$(TOOLS)/npm-project:
	rm -rf $@.new && mkdir $@.new && cd $@.new && tar -xzf "$$(npm pack --silent qs@6.13.0)" --strip-components 1 && \
	npm pkg delete devDependencies scripts && npm pkg set scripts.test="tape 'test/**/*.js'" && \
	npm install --silent --ignore-scripts --no-audit tape@5 iconv-lite@0.5 safer-buffer@2 es-value-fixtures@1 for-each@0.3 has-bigints@1 \
		has-override-mistake@1 has-property-descriptors@1 has-proto@1 has-symbols@1 mock-property@1 object-inspect@1 && \
	mv $@.new $@

FUZZ_TIME := 30s
fuzz:
	@grep -rHo --include '*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZ_TIME) "$$(dirname "$$file")" || exit 1; \
	done

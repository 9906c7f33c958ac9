SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help
.NOTPARALLEL:

MIN_COVERAGE := 90
OLDEST_GO := 1.24

module := github.com/txlock/txlock
modules := $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path '*/.*' -not -path '*/testdata/*' | sort))
# The modules that users install. The others are only for working on txlock.
published := $(filter-out ./bench ./examples ./tests% ./tools ./torture,$(modules))

build := $(CURDIR)/.build
with := "$(build)/withservers"
tool = "$$(go -C "$(CURDIR)/tools" tool -n $(1))"

# mattn/go-sqlite3 compiles all of SQLite, once with -race and once without. Optimising it takes minutes.
export CGO_CFLAGS ?= -O0
# For builds that are never run.
unoptimised := -gcflags='all=-N -l -dwarf=false'

# The lint target runs vet. Many tests wait for a server, so more run at once than there are cores.
gotest = test -count=1 -vet=off -timeout=20m -p=3 -parallel=4 $(ARGS)
# modernc.org/sqlite/lib is SQLite translated from C, which -race slows many times over. Leave the rest
# of modernc.org instrumented: the linker could pick its copy of a generic type such as sync.Map's.
race := -race -gcflags=modernc.org/sqlite/lib=-race=false
# A program built with -race would otherwise sleep for a second as it exits.
export GORACE ?= atexit_sleep_ms=0
# For a run on private servers, whatever servers the user has given to the test target.
private := env $(foreach server,POSTGRES PGBOUNCER STANDBY PGPOOL MARIADB MYSQL,-u TXLOCK_$(server)_DSN)

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: withservers
withservers:
	@go -C tests build -o $(with) ./servers/cmd/withservers

.PHONY: demo
demo: ## Lose updates without the lock, and none with it (uses DATABASE_URL if set)
	@go -C examples run ./demo

.PHONY: test
test: withservers ## Test with -race on PostgreSQL, PgBouncer, Pgpool-II, a standby, MariaDB and SQLite
	@TXLOCK_MYSQL_DSN="$${TXLOCK_MYSQL_DSN:-off}" $(with) postgres pgbouncer standby pgpool mariadb -- \
		$(MAKE) --no-print-directory test-modules

# The vet check runs nothing concurrently, and type-checks large libraries, so it goes without -race.
.PHONY: test-modules
test-modules:
ifdef PACKAGES
	@go -C tests $(gotest) $(race) $(PACKAGES)
else
	@status=0; for dir in ./tests ./examples $(published); do \
		flags='$(race)'; if [[ $$dir == ./cmd/txlockvet ]]; then flags=; fi; \
		tested=$$(go -C "$$dir" list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...); \
		if [[ $$tested ]]; then go -C "$$dir" $(gotest) $$flags $$tested || status=1; fi; \
	done; exit $$status
endif

.PHONY: test-all
test-all: test test-newest test-oldest test-sqlite build-oldest ## Also test the oldest and newest versions, and check coverage

# Coverage is measured without -race, under which each counter is slow and can hide a race.
library = $(shell go -C tests list -deps -test -f '{{if not .ForTest}}{{.ImportPath}}{{end}}' ./... | \
	grep -E '^$(module)(/|$$)' | grep -v '^$(module)/tests/' | paste -sd, -)

# The rest test the tests' own tools and the manual.
of_library = $(shell go -C tests list ./... | grep -Ev '/tests/(architecture|doccheck|faultproxy|installcheck|servers|testdb|vet)(/|$$)')

.PHONY: test-newest
test-newest: withservers ## Test on the newest PostgreSQL and MySQL, and check coverage
	@$(private) TXLOCK_MARIADB_DSN=off $(with) newest-postgres pgbouncer standby pgpool mysql -- \
		go -C tests $(gotest) -coverpkg=$(library) -coverprofile="$(build)/all.cover" $(of_library) | sed -e 's/ of statements in .*//'
	@go -C tests tool cover -func="$(build)/all.cover" | awk '/^total:/ { total = $$3 + 0 } END { \
		printf "statement coverage of the library: %.1f%% (at least $(MIN_COVERAGE)%% is required)\n", total; \
		exit total < $(MIN_COVERAGE) }'

# The root go.mod has the oldest versions. The tests' SQLite drivers need a newer golang.org/x/sys.
oldest = $(shell go list -m -f '{{if not (or .Main .Indirect)}}-replace={{.Path}}={{.Path}}@{{.Version}}{{end}}' \
	$$(awk '/^\t/ { print $$1 }' go.mod) | grep -v golang.org/x/)

.PHONY: test-oldest
test-oldest: withservers ## Test with the oldest libraries, on PostgreSQL 13 and MySQL 8.0
	@cp tests/go.mod "$(build)/oldest.mod"; cp tests/go.sum "$(build)/oldest.sum"
	go mod edit $(oldest) .build/oldest.mod
	@$(private) TXLOCK_MARIADB_DSN=off TXLOCK_SQLITE=off $(with) oldest-postgres pgbouncer standby pgpool oldest-mysql -- \
		go -C tests $(gotest) -modfile="$(build)/oldest.mod" -mod=mod ./conformance ./gormlock ./rowlocks ./sqlxlock ./txlocktest

.PHONY: test-sqlite
test-sqlite: ## Test with the SQLite drivers of glebarez and ncruces
	@$(private) $(foreach server,POSTGRES MARIADB MYSQL,TXLOCK_$(server)_DSN=off) go -C tests $(gotest) \
		-tags=othersqlite -ldflags=-X=github.com/mattn/go-sqlite3.driverName=mattn ./conformance ./lease ./stacks ./txlock

oldgo := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/txlock/go-$(OLDEST_GO)

.PHONY: build-oldest
build-oldest: ## Build the library with the oldest Go that it supports
	@[[ -x "$(oldgo)/bin/go" ]] || \
		micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$(oldgo)" go-nocgo=$(OLDEST_GO)
	@for dir in $(filter-out ./cmd/txlockvet,$(published)); do \
		echo "build $$dir with Go $(OLDEST_GO)"; \
		env -u GOROOT GOTOOLCHAIN=local CGO_ENABLED=0 "$(oldgo)/bin/go" -C "$$dir" build $(unoptimised) -o /dev/null ./...; \
	done

.PHONY: lint
lint: lint-code lint-locks lint-tidy lint-api ## Check format, vet, linters, go.mod files and the exported API

golangci = $(call tool,golangci-lint) run --allow-serial-runners --config "$(CURDIR)/.golangci.yml"

.PHONY: lint-code
lint-code:
	@gofmt -l . | awk '{ print $$0 ": needs gofmt" } END { exit NR > 0 }'
	@for dir in $(filter-out ./tools,$(modules)); do ( \
		echo "lint $$dir"; cd "$$dir"; \
		go build -o /dev/null ./...; \
		go vet ./...; \
		$(golangci) ./... \
	); done
	@echo "lint ./tests/testdb with othersqlite"; cd tests; $(golangci) --build-tags=othersqlite ./testdb
	@for os in darwin windows; do echo "build for $$os"; GOOS=$$os go build $(unoptimised) -o /dev/null ./...; done

.PHONY: lint-locks
lint-locks:
	@go -C cmd/txlockvet build -o "$(build)/txlockvet" .
	@for dir in ./examples .; do echo "txlockvet $$dir"; go -C "$$dir" vet -vettool="$(build)/txlockvet" ./...; done

.PHONY: lint-tidy
lint-tidy:
	@for dir in $(modules); do echo "tidy $$dir"; go -C "$$dir" mod tidy -diff; done

.PHONY: tidy
tidy: ## Tidy every module's go.mod and go.sum
	@for dir in $(modules); do go -C "$$dir" mod tidy; done

.PHONY: lint-api
lint-api:
	@tools/api.sh check $(call tool,apidiff) $(published)

.PHONY: api
api: ## Record additions to the exported API in api/; refuses an incompatible change
	@tools/api.sh record $(call tool,apidiff) $(published)

.PHONY: bench
bench: withservers ## Measure against hand-written SQL and other libraries (flags in ARGS)
	@$(with) postgres mariadb mysql -- go -C bench run . $(ARGS)

.PHONY: torture
torture: ## Check exclusion while clients, servers and connections fail (flags in ARGS)
	@go -C torture run . $(ARGS)

.PHONY: torture-short
torture-short: ## A short torture run, and the tests of its checker
	@go -C torture run . -short
	@go -C torture test -count=1 -timeout=30m ./...

.PHONY: install-check
install-check: withservers ## Install and use each module from outside this checkout
	@$(with) postgres -- go -C tests run ./installcheck $(published)

.PHONY: tag
tag: ## Commit and tag a release of every module (VERSION=v1.2.3)
	@tools/tag.sh '$(VERSION)' $(published)

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help
.NOTPARALLEL:

MIN_COVERAGE := 90
PACKAGES := ./...

with := go run ./tests/servers/cmd/withservers
tool = "$$(go -C "$(CURDIR)/tools" tool -n $(1))"

modules = $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path '*/.*' -not -path '*/testdata/*' | sort))
module = $(shell go list -m)
# What users can import, and that with the internal packages beneath it.
public = $(shell go list -f '{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}' ./... | grep -Ev '/(internal|examples|docs)(/|$$)')
library = $(shell go list -deps $(public) | grep '^$(module)' | paste -sd, -)
gotest = go test -race -count=1 -timeout=30m -coverpkg=$(library) -coverprofile=.build/$@.cover $(ARGS) $(PACKAGES)
# Each package's line would otherwise end in the whole -coverpkg list.
brief := sed -e 's/ of statements in .*//'

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: demo
demo: ## Lose updates without the lock, and none with it (uses DATABASE_URL if set)
	@go run ./examples/demo

.PHONY: test
test: ## Test with -race on PostgreSQL, PgBouncer, a standby, MariaDB and SQLite
	@mkdir -p .build
	@TXLOCK_MYSQL_DSN="$${TXLOCK_MYSQL_DSN:-off}" $(with) postgres pgbouncer standby mariadb -- $(gotest) | $(brief)

# A MySQL given in TXLOCK_MYSQL_DSN has already had its turn in the test target.
.PHONY: test-all
test-all: test ## Also test on the newest PostgreSQL and MySQL, and check coverage
	@TXLOCK_POSTGRES_DSN= TXLOCK_PGBOUNCER_DSN= TXLOCK_STANDBY_DSN= TXLOCK_MARIADB_DSN=off TXLOCK_SQLITE=off \
		TXLOCK_MYSQL_DSN="$${TXLOCK_MYSQL_DSN:+off}" $(with) newest-postgres pgbouncer standby mysql -- $(gotest) | $(brief)
	@awk 'NR == 1 || FNR > 1' .build/test.cover .build/test-all.cover > .build/all.cover
	@go tool cover -func=.build/all.cover | awk '/^total:/ { total = $$3 + 0 } END { \
		printf "statement coverage of the library: %.1f%% (at least $(MIN_COVERAGE)%% is required)\n", total; \
		exit total < $(MIN_COVERAGE) }'

.PHONY: lint
lint: lint-code lint-tidy lint-api ## Check format, vet, linters, go.mod files and the exported API

.PHONY: lint-code
lint-code:
	@gofmt -l . | awk '{ print $$0 ": needs gofmt" } END { exit NR > 0 }'
	@for dir in $(filter-out ./tools,$(modules)); do ( \
		echo "lint $$dir"; cd "$$dir"; \
		go build -o /dev/null ./...; \
		go vet ./...; \
		$(call tool,golangci-lint) run --allow-serial-runners --config "$(CURDIR)/.golangci.yml" ./... \
	); done
	@for os in darwin windows; do echo "build for $$os"; GOOS=$$os go build -o /dev/null $(public) ./cmd/txlock; done

.PHONY: lint-tidy
lint-tidy:
	@for dir in $(modules); do echo "tidy $$dir"; go -C "$$dir" mod tidy -diff; done

# api/txlock.export is the root package, and api/txlock.lease.export is lease.
snapshot = api/$(subst /,.,txlock$(patsubst $(module)%,%,$(1))).export

.PHONY: lint-api
lint-api:
	@diff <(ls api/*.export | sort) <(printf '%s\n' $(foreach p,$(public),$(call snapshot,$(p))) | sort) || \
		{ echo 'api/ does not match the public packages: removing one is incompatible, and a new one needs "make api"'; exit 1; }
	@$(foreach p,$(public),echo "apidiff $(p)"; \
		$(call tool,apidiff) -incompatible $(call snapshot,$(p)) $(p) | awk '{ print } END { exit NR > 0 }';)

.PHONY: api
api: ## Record the exported API in api/, for lint to compare against
	@mkdir -p api && rm -f api/*.export
	@$(foreach p,$(public),apidiff=$(call tool,apidiff); GOFLAGS=-trimpath "$$apidiff" -w $(call snapshot,$(p)) $(p);)

.PHONY: bench
bench: ## Measure against hand-written SQL and other libraries (flags in ARGS)
	@$(with) postgres mariadb -- go -C bench run . $(ARGS)

.PHONY: torture
torture: ## Check exclusion while clients, servers and connections fail (flags in ARGS)
	@go -C torture run . $(ARGS)

.PHONY: torture-short
torture-short: ## A short torture run, and the tests of its checker
	@go -C torture run . -short
	@go -C torture test -count=1 -timeout=30m ./...

.PHONY: install-check
install-check: ## Install and use txlock from a module outside this checkout
	@$(with) postgres -- go run ./tests/installcheck

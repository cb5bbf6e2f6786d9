PREFIX ?= /usr/local
COMMIT ?= $(shell git describe --always --dirty --abbrev=12 2>/dev/null || echo unknown)
GOLANGCI_LINT ?= bin/golangci-lint
NFPM ?= bin/nfpm

ALL_TAGS := lab,device,full,manpages
C_WARNINGS := -Wall -Wextra -Werror -Wno-unused-parameter
SHIM := internal/lab/model/shim/shim.so
TRACER := internal/repro/trace/tape/tracer/tracer.so
FULL := TAGS=full TIMEOUT=2h

# Go turns cgo off by itself when it finds no C compiler, which hides the real error.
export CGO_ENABLED := 1

.PHONY: build install demo test test-full debug-kernel bench docs lint package clean help deps-build deps-lab deps-test deps-full deps-kernel
# Packages must be in before the build starts, and apt takes one caller at a time.
.NOTPARALLEL:

# -w leaves out DWARF: every guest reads the binary over 9p.
build: deps-build $(SHIM) $(TRACER) ## build bin/verbstress (the default)
	go build -trimpath -ldflags '-w -X verbstress/internal/version.commit=$(COMMIT)' -o bin/verbstress ./cmd/verbstress

# The binary embeds these, so that modelled adapters and trace need no compiler.
$(SHIM): $(SHIM:.so=.c)
$(TRACER): $(wildcard $(dir $(TRACER))*.[ch] $(dir $(TRACER))../*.h)
$(SHIM) $(TRACER):
	$(CC) -O2 -s -shared -fPIC -pthread -o $@ $(filter %.c,$^) -ldl

# sudo often drops Go from PATH; `make && sudo make install` then installs what was built.
install: $(if $(shell command -v go),build) ## install under PREFIX (/usr/local) and DESTDIR
	install -D -m 755 bin/verbstress "$(DESTDIR)$(PREFIX)/bin/verbstress"

demo: deps-lab build ## run the demo suite between two guests, and get poll error -2 from libmlx4
	bin/verbstress run --lab $(if $(KERNEL),--kernel "$(KERNEL)" )demo
	bin/verbstress run --lab --adapter mlx4 mlx4-qp-numbers --set control=false

test: deps-test build ## run the unit, device and lab tests; KERNEL=6.1 picks the guests' kernel
	scripts/test unit device lab

test-full: deps-full build ## the same with the long matrices on Linux 6.12, and what depends on the driver on 6.1 and the newest series
	$(FULL) KERNEL="$(or $(KERNEL),6.12)" scripts/test unit device lab
ifndef KERNEL
	$(FULL) KERNEL=6.1 ADAPTERS='rxe siw' scripts/test device lab
	$(FULL) KERNEL=latest ADAPTERS=rxe scripts/test device lab
endif

debug-kernel: deps-kernel ## build and cache a kernel with KASAN and lockdep, for --kernel debug
	scripts/debug-kernel

bench: deps-test build ## measure the data path beside perftest
	go run ./internal/bench

docs: deps-build ## rewrite the pages under docs/ that are generated, and the C for single calls
	VERBSTRESS_WRITE_DOCS=1 go test -count=1 -run '^TestGenerated' ./internal/calls ./cmd/verbstress ./results ./scenarios

lint: deps-build $(GOLANGCI_LINT) ## check the Go and C code, and the package boundaries
	$(GOLANGCI_LINT) run --build-tags $(ALL_TAGS) ./...
	go vet -tags $(ALL_TAGS) ./...
	CGO_ENABLED=0 go build ./scenarios/... ./results/...
	@set -e; users=$$(go list -tags $(ALL_TAGS) -f '{{if .CgoFiles}}{{.ImportPath}}{{end}}' ./...); \
	if echo "$$users" | grep -Ev '^(verbstress/(verbs|internal/(node/(pump|caller|inject|histogram|cuda)|repro/trace/tape|stock/.*)))?$$'; then \
		echo 'only the bindings and the data paths may import "C"' >&2; exit 1; fi
	@set -e; files=$$(git ls-files --cached --others --exclude-standard '*.c'); \
	for file in $$files; do (set -x; $(CC) -O2 $(C_WARNINGS) -c -o /dev/null $$file); done

bin/golangci-lint: tools/go.mod tools/go.sum
	go build -C tools -o ../$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	@touch $@

package: deps-build $(NFPM) ## build a deb and an rpm in dist/, for glibc 2.28 and later
	COMMIT='$(COMMIT)' NFPM='$(NFPM)' packaging/build

# A module of its own, since nfpm would raise the versions of libraries that the linter pins.
bin/nfpm: tools/nfpm/go.mod tools/nfpm/go.sum
	go build -C tools/nfpm -o ../../$@ github.com/goreleaser/nfpm/v2/cmd/nfpm
	@touch $@

deps-build deps-lab deps-test deps-full deps-kernel: deps-%:
	@scripts/deps $*

clean: ## remove what was built
	rm -rf bin dist $(SHIM) $(TRACER)

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' Makefile

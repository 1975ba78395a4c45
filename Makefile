# Tests trace processes, change user and make namespaces, so they run as root.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env env "PATH=$(PATH)")
GO_TEST := go test -count=1 -vet=off $(if $(AS_ROOT),-exec '$(AS_ROOT)')
export CGO_ENABLED := 0
# Without paths in its results, Go's cache serves every clone.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

.PHONY: build demo dist test test-race test-arm64 test-kernels generate lint bench proof soak

build:
	go build -o build/pmprof ./cmd/pmprof

# Tarballs and packages for amd64 and arm64, in build/dist.
dist:
	packaging/build

# Profiles a bundled program, prints its hottest functions, and leaves a flame graph page.
demo:
	@.ci/install demo
	@$(MAKE) --no-print-directory build
	gcc -O2 -fomit-frame-pointer -g -o build/indexer examples/cpu-hog/target/indexer.c
	build/pmprof record --children --thread-name indexer --save build/demo.pmprof -f tree --from '^main$$' -- sh -c 'timeout 3 build/indexer; true'
	build/pmprof report build/demo.pmprof -o build/demo.html
	@echo "Open $(CURDIR)/build/demo.html in a browser for the flame graph."

# Tests with these words in their names get the machine to themselves. Some measure shares of time, expect a holder for
# every wait, or give gdb little time. The others make a process hang in the kernel, which would hold up the uprobes of
# the tests beside them.
ALONE := Shares|IncidentTellsTheStory|SplitsByRequest|BudgetLowers|CaptureWithoutDebugInfo|CompiledValues|CapturedValues|AddressSpace|StuckLock|HungMount|IsLocked
ALONE_PACKAGES = $(sort $(dir $(shell grep -rlE --include='*_test.go' '^func Test\w*($(ALONE))' .)))
QUICK_LIBC := $(AS_ROOT) "$(CURDIR)/.ci/quick-libc" use "$(CURDIR)/build/libc.debug"

test:
	@.ci/install demo test
	.ci/quick-libc make build/libc.debug
	$(GO_TEST) -exec '$(QUICK_LIBC)' -timeout 30m -skip '$(ALONE)' ./...
	$(GO_TEST) -p 1 -run '$(ALONE)' $(ALONE_PACKAGES)
	cd internal/push/collectortest && $(GO_TEST) .

# The race detector, on the packages with goroutines. It slows them too much for the tests of shares of time.
RACY := ./internal/pipeline ./internal/push ./internal/watch ./driver/mi ./driver/internal/gdb
RACY_DRIVER := TestCapturedValues|TestChildrenAndExec|TestProcessExitsMidRun|TestHoldLetsGo
test-race:
	@.ci/install demo
	CGO_ENABLED=1 $(GO_TEST) -race -short $(RACY)
	CGO_ENABLED=1 $(GO_TEST) -race -run '$(RACY_DRIVER)' ./driver

# The engines on Debian's kernels, in qemu. CI runs the batches named short, on arm64 and on Linux 5.10.
BATCH := all
KERNELS := 5.10 6.1 6.12
test-arm64:
	@.ci/install arm64
	.ci/guest/run arm64 .ci/guest/arm64-$(BATCH)

test-kernels:
	@.ci/install kernels
	for kernel in $(KERNELS); do .ci/guest/run $$kernel .ci/guest/kernel-$(BATCH) || exit; done
ifeq ($(BATCH),all)
	for kernel in $(KERNELS); do .ci/guest/run $$kernel .ci/guest/service && .ci/guest/run $$kernel .ci/guest/groups || exit; done
endif

# Compiles the BPF programs, whose objects are committed.
generate:
	@.ci/install bpf
	go generate ./driver/...

lint:
	@.ci/install test
	go build ./... && GOARCH=arm64 go build ./cmd/pmprof-bench ./driver/... && GOARCH=arm64 go build -o /dev/null ./cmd/pmprof
	go vet -tags guest ./...
	go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0 run
	npx --yes --package typescript@5.9.3 tsc -p stacks/page/assets

# The figures of docs/performance.md. It takes about 30 minutes, on an idle machine.
bench:
	@.ci/install demo test bench
	$(AS_ROOT) go run ./cmd/pmprof-bench
	$(GO_TEST) -v -timeout 1h -run 'TestKernel(Shares|Samples)' ./driver -share-samples 5000
	$(GO_TEST) -p 1 -run '^$$' -bench 'Report|Trace|Cover|Statement|AllOn|LargePage' -benchtime 1x -timeout 1h ./cmd/pmprof ./stacks/page
	$(GO_TEST) -run '^$$' -bench Cost -benchtime 1x ./driver/internal/python

# The long campaigns: the walk against gdb, locks that change hands, kills, stalls, and every server and Python.
proof:
	@.ci/install demo test
	$(GO_TEST) -v ./driver/internal/gdb/offline -proof 10000
	$(GO_TEST) -v -run ChangeHands ./driver/internal/waits -handover-rounds 100000
	$(GO_TEST) -v -timeout 1h -run 'TestKills|TestKilledTrace' ./cmd/pmprof -kills -trace-kills 200
	$(GO_TEST) -v -timeout 1h -run 'TestPileUps|TestBlameAgrees|TestStatements' ./cmd/pmprof -stalls 50 -blame-proof -all-servers
	$(GO_TEST) -v -run AnotherStack ./driver -capture-samples 100000
	$(GO_TEST) -v -p 1 -timeout 1h ./driver/internal/python ./driver/internal/goroutines -proof

# Ten minutes of mixed faults under all engines, then watch: its cost, and 20 minutes of restarts.
soak:
	@.ci/install demo test
	$(GO_TEST) -v -timeout 1h -parallel 5 -run TestSoak ./cmd/pmprof -soak 10m
	$(GO_TEST) -v -timeout 1h -run 'TestWatch(Costs|StaysFlat)' ./cmd/pmprof -watch-soak 20m

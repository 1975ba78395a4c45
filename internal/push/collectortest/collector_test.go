// Package collectortest holds pmprof's --push against the OpenTelemetry Collector's own receiver.
// It is a module of its own, so that pmprof does not depend on the Collector.
package collectortest

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"go.opentelemetry.io/collector/receiver/xreceiver"
)

// store sums what the receiver hands on, as folded stacks.
type store struct {
	t  *testing.T
	mu sync.Mutex
	// seen holds the ids of the profiles, since an answer may be lost when the receiver stops.
	seen   map[pprofile.ProfileID]bool
	counts map[string]int64
}

func (s *store) consume(_ context.Context, profiles pprofile.Profiles) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, process := range profiles.ResourceProfiles().All() {
		attributes := process.Resource().Attributes().AsRaw()
		if attributes["service.name"] != "shop" || attributes["env"] != "test" || attributes["host.name"] == "" || attributes["process.pid"] != nil {
			s.t.Errorf("the process has the attributes %v", attributes)
		}
		profile := process.ScopeProfiles().At(0).Profiles().At(0)
		if !s.seen[profile.ProfileID()] {
			s.seen[profile.ProfileID()] = true
			s.add(profile, profiles.Dictionary())
		}
	}
	return nil
}

func (s *store) add(profile pprofile.Profile, d pprofile.ProfilesDictionary) {
	for _, sample := range profile.Samples().All() {
		var names []string
		for _, location := range d.StackTable().At(int(sample.StackIndex())).LocationIndices().All() {
			function := d.FunctionTable().At(int(d.LocationTable().At(int(location)).Lines().At(0).FunctionIndex()))
			names = append(names, d.StringTable().At(int(function.NameStrindex())))
		}
		slices.Reverse(names)
		s.counts[strings.Join(names, ";")] += sample.Values().At(0)
		hasState := slices.ContainsFunc(sample.AttributeIndices().AsRaw(), func(i int32) bool {
			return d.StringTable().At(int(d.AttributeTable().At(int(i)).KeyStrindex())) == "thread.state"
		})
		if !hasState {
			s.t.Errorf("the sample %v has no state", names)
		}
	}
}

func (s *store) periods() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.seen)
}

func startReceiver(t *testing.T, address string, into *store) (stop func()) {
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	must(t, confmap.NewFromStringMap(map[string]any{"protocols": map[string]any{"http": map[string]any{"endpoint": address}}}).Unmarshal(config))
	consumer, err := xconsumer.NewProfiles(into.consume)
	must(t, err)
	receiver, err := factory.(xreceiver.Factory).CreateProfiles(t.Context(), receivertest.NewNopSettings(factory.Type()), config, consumer)
	must(t, err)
	must(t, receiver.Start(t.Context(), componenttest.NewNopHost()))
	return func() { must(t, receiver.Shutdown(context.Background())) }
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

// build runs a compiler in the project's top folder.
func build(t *testing.T, name string, args ...string) {
	cmd := exec.Command(name, args...)
	cmd.Dir = "../../.."
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
}

func start(t *testing.T, cmd *exec.Cmd) {
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

func TestTheCollectorGetsTheFoldedStacksAcrossAnOutage(t *testing.T) {
	dir := t.TempDir()
	pmprof, shop := filepath.Join(dir, "pmprof"), exec.Command(filepath.Join(dir, "shop"))
	build(t, "go", "build", "-buildvcs=false", "-o", pmprof, "./cmd/pmprof")
	build(t, "gcc", "-O2", "-g", "-pthread", "-o", shop.Path, "examples/lock-contention/target/shop.c")
	start(t, shop)

	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	address := free.Addr().String()
	must(t, free.Close())
	received := &store{t: t, seen: map[pprofile.ProfileID]bool{}, counts: map[string]int64{}}
	stop := startReceiver(t, address, received)

	var folded bytes.Buffer
	logFile, err := os.Create(filepath.Join(dir, "log"))
	must(t, err)
	defer logFile.Close()
	log := func() string {
		text, _ := os.ReadFile(logFile.Name())
		return string(text)
	}
	record := exec.Command(pmprof, "record", "-p", strconv.Itoa(shop.Process.Pid),
		"--push", "http://"+address, "--every", "1s", "--label", "env=test", "--hide", "^clone", "-s", "tidy")
	record.Stdout, record.Stderr = &folded, logFile
	start(t, record)

	eventually(t, "a period arrived", func() bool { return received.periods() > 0 })
	stop()
	eventually(t, "pmprof noticed the outage", func() bool { return strings.Contains(log(), "trying again") })
	time.Sleep(1500 * time.Millisecond) // so that periods queue up
	defer startReceiver(t, address, received)()
	eventually(t, "pmprof came back", func() bool { return strings.Contains(log(), "it works again") })
	must(t, record.Process.Signal(os.Interrupt))
	must(t, record.Wait())

	var got strings.Builder
	for _, stack := range slices.Sorted(maps.Keys(received.counts)) {
		fmt.Fprintln(&got, stack, received.counts[stack])
	}
	if got.String() != folded.String() || !strings.Contains(got.String(), "write_audit_log") || received.periods() < 3 {
		t.Errorf("in %d periods the receiver got:\n%s\nthe output is:\n%s\nthe log is:\n%s", received.periods(), &got, &folded, log())
	}
	if status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", shop.Process.Pid)); err != nil || !bytes.Contains(status, []byte("TracerPid:\t0\n")) {
		t.Errorf("the process is gone or traced: %v\n%s", err, status)
	}
}

package module

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/driver/internal/unwind"
	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func TestOnlyModulesOnAStackAreOpenedOnDemand(t *testing.T) {
	p := testproc.Start(t, testproc.Build(t, testproc.Source("host.c")))
	cache := NewCache()
	defer cache.Close()
	cache.OpenOnDemand()
	space := cache.NewSpace(p.PID)
	defer space.Close()
	space.Reload()
	if len(cache.uses) != 0 {
		t.Fatalf("%d modules were opened with no stack", len(cache.uses))
	}
	isLibc := func(m *Mapping) bool { return strings.Contains(m.Path(), "/libc.so") }
	libc := space.Mappings()[slices.IndexFunc(space.Mappings(), isLibc)]
	site := space.Site(unwind.PC{Address: libc.Start})
	if site.Module == nil || site.Module.Path != libc.Path() || len(cache.uses) != 1 {
		t.Errorf("a frame in libc gave %+v, and %d modules are open", site.Frame, len(cache.uses))
	}
}

func TestAReloadThatHadToWaitDoesNotHoldOffTheNext(t *testing.T) {
	if cost := reloadCost(2*time.Second, 50); cost > reloadBurst {
		t.Errorf("a slow reload of 50 mappings costs %v", cost)
	}
	if cost := reloadCost(100*time.Millisecond, 60_000); cost != 100*time.Millisecond {
		t.Errorf("a reload of 60,000 mappings costs %v, want all of its time", cost)
	}
}

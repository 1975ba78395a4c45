//go:build guest

package driver_test

// These tests change the kernel's settings, so they are built only for the guests of .ci/guest/run.

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"pmprof/driver"
	"pmprof/stacks"
)

func setSecondCPU(t *testing.T, online string) {
	if err := os.WriteFile("/sys/devices/system/cpu/cpu1/online", []byte(online), 0); err != nil {
		t.Fatal(err)
	}
}

func TestACPUThatComesOnlineIsSampled(t *testing.T) {
	setSecondCPU(t, "0")
	defer setSecondCPU(t, "1")
	p := start(t, "split.c")
	o := brisk(p, driver.Kernel, 0)
	o.Rate, o.GDB = 99, "none"
	r := begin(t, o)
	for _, step := range []string{"comes online", "is offline between two batches"} {
		r.await(10, ";main")
		setSecondCPU(t, "0")
		setSecondCPU(t, "1")
		if err := unix.SchedSetaffinity(p.PID, &unix.CPUSet{1 << 1}); err != nil {
			t.Fatal(err)
		}
		r.await(100, ";main")
		before := len(r.soFar().samples)
		r.await(200, ";main")
		got := r.soFar()
		got.samples = got.samples[before:]
		t.Log("after it", step)
		near(t, "the share with a stack", got.share(";main"), 1, 0.03)
		if share := float64(len(got.in(stacks.OnCPU).samples)) / float64(len(got.samples)); share < 0.5 {
			t.Errorf("it is on a CPU in %.2f of the rounds", share)
		}
	}
	r.stop()
}

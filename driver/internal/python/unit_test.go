package python

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// CheckLines holds the line of every instruction in a large module against the interpreter's own answer.
func CheckLines(t *testing.T, interpreter string) {
	const script = `
import argparse, sys
def show(code):
    table = code.co_linetable
    print(sys.version_info.minor, code.co_firstlineno, "-" + table.hex(), *(line or 0 for a, b, line in code.co_lines() for _ in range(a, b, 2)))
    for constant in code.co_consts:
        if hasattr(constant, "co_code"):
            show(constant)
show(compile(open(argparse.__file__).read(), "", "exec"))`
	out, err := exec.Command(interpreter, "-c", script).Output()
	if err != nil || len(out) < 10_000 {
		t.Fatalf("%v: %s", err, out)
	}
	for row := range strings.Lines(string(out)) {
		var minor int
		var c code
		fields := strings.Fields(row)
		if _, err := fmt.Sscan(row, &minor, &c.firstLine); err != nil {
			t.Fatal(err)
		}
		if c.lineTable, err = hex.DecodeString(fields[2][1:]); err != nil {
			t.Fatal(err)
		}
		c.sites = map[int]*module.Site{}
		for index, want := range fields[3:] {
			if got := c.site(minor, index).Frame.Line; fmt.Sprint(got) != want {
				t.Fatalf("instruction %d of the function at line %d is at line %d, want %s", index, c.firstLine, got, want)
			}
		}
	}
}

// CheckOffsets holds a fixed layout against the interpreter's headers.
func CheckOffsets(t *testing.T, interpreter string) {
	out, err := exec.Command(interpreter, "-c", "import sys; print(sys.version_info.minor, sys.prefix)").Output()
	var minor int
	var prefix string
	if _, scanErr := fmt.Sscan(string(out), &minor, &prefix); err != nil || scanErr != nil {
		t.Fatal(err, scanErr)
	}
	if minor >= 13 { // It publishes its offsets.
		return
	}
	headers := filepath.Join(prefix, "include", fmt.Sprint("python3.", minor))
	out, err = exec.Command(testproc.Build(t, "testdata/offsets.c", "-I"+headers)).Output()
	if err != nil || len(out) == 0 {
		t.Fatal(err)
	}
	for path, want := range testproc.ParseCounts(string(out)) {
		structure, field, _ := strings.Cut(path, ".")
		if got := reflect.ValueOf(*fixedLayout(minor)).FieldByName(structure).FieldByName(field).Uint(); got != uint64(want) {
			t.Errorf("%s is at %d, want %d", path, got, want)
		}
	}
}

func TestSplice(t *testing.T) {
	site := func(name string) *module.Site { return &module.Site{Frame: stacks.Frame{Name: name}} }
	// Each native frame has 100 bytes of the stack, and the loop lies at address 1.
	native := []string{"read", "loop", "extension", "loop", "main"}
	for _, c := range []struct {
		name      string
		calls     []call
		truncated bool
		want      string
	}{
		{"among an extension's", []call{{site("c"), 150}, {site("b"), 350}, {site("a"), 350}}, false, "read c loop extension b a loop main"},
		{"too deep for an anchor", []call{{site("c"), 150}, {site("b"), 0}}, false, "read c loop extension b loop main"},
		{"beyond a truncated stack", []call{{site("b"), 150}, {site("a"), 900}}, true, "read b loop extension loop main [frames omitted] a [truncated]"},
	} {
		var walked unwind.Walk
		var addresses walk.Addresses
		for i, name := range native {
			frame := unwind.Frame{SP: uint64(100 * i)}
			if name == "loop" {
				frame.Address = 1
			}
			walked.Frames = append(walked.Frames, frame)
			addresses.Sites = append(addresses.Sites, site(name))
		}
		if c.truncated {
			addresses.Sites = append(addresses.Sites, walk.Truncated)
		}
		var p Process
		p.loop.start, p.loop.size = 1, 1
		var names []string
		for _, site := range p.splice(&addresses, &walked, c.calls).Sites {
			names = append(names, site.Frame.Name)
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

// garbage is a process's memory whose every page has the same bytes.
type garbage []byte

func (g garbage) Read(address uint64, into []byte) int {
	for i := range into {
		into[i] = g[(address+uint64(i))%uint64(len(g))]
	}
	return len(into)
}

// FuzzGarbage demands that no memory makes a reader panic, hang, or give more frames than a plan can read.
func FuzzGarbage(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		var memory []byte
		for range 64 {
			memory = binary.LittleEndian.AppendUint64(memory, random.Uint64()>>(random.IntN(9)*8))
		}
		f.Add(memory)
	}
	f.Fuzz(func(t *testing.T, memory []byte) {
		if len(memory) < publishedSize {
			return
		}
		layouts := []*layout{fixedLayout(10), fixedLayout(11), fixedLayout(12)}
		if l, err := publishedLayout(14, append([]byte("xdebugpy"), memory...)); err == nil {
			layouts = append(layouts, l)
		}
		planned := readplan.NewResult()
		for _, l := range layouts {
			p := &Process{layout: l, live: objects{l, garbage(memory)}, runtimeState: 8, whileServing: func(work func()) { work() }}
			p.refresh()
			p.threadNames()
			planned.Run(p.plan(8), new(arch.Registers), 8, garbage(memory))
			c := &copied{stack: unwind.Memory{{Data: memory}}, planned: planned.Memory}
			frames, end := p.frames(8, c, nil)
			if calls, _ := p.calls(frames, end, c, nil); len(calls) > maxFrames+1 {
				t.Errorf("%d frames", len(calls))
			}
		}
		lineIn310(memory, 1, len(memory))
		lineSince311(memory, 1, len(memory))
	})
}

package bpf

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// reports is a listener for reports alone.
type reports func(Report)

func (each reports) Report(r Report)      { each(r) }
func (reports) Change(Change)             {}
func (reports) Wakeup(Wakeup)             {}
func (reports) ProcessEvent(ProcessEvent) {}

// sampleProgram starts a program, makes it the only member, and has an instant come every millisecond.
func sampleProgram(t *testing.T, source string, args ...string) (*Probes, *testproc.Process, []Identity) {
	testproc.SkipIfShort(t, "root")
	target := testproc.Start(t, testproc.Build(t, source), args...)
	p, err := Load(true)
	if err != nil {
		t.Fatalf("%+v", err)
	}
	t.Cleanup(p.Close)
	threads, err := p.Admit([]int{target.PID})
	if err == nil {
		_, err = p.SetSchedule(time.Millisecond, time.Hour, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	return p, target, threads
}

func TestOnlyMembersLeaveTheKernel(t *testing.T) {
	p, member, _ := sampleProgram(t, testproc.Source("split.c"))
	testproc.Start(t, testproc.Build(t, testproc.Source("split.c")))
	copies := 0
	testproc.Eventually(t, "copies come", func() bool {
		p.Drain(reports(func(r Report) {
			registers := r.Context.Registers()
			if _, copied := r.Stack.Word(registers.SP()); copied {
				copies++
			}
			if r.PID != member.PID || r.Name != "split" {
				t.Fatalf("a report of %d (%s)", r.PID, r.Name)
			}
		}))
		return copies > 100
	})
}

func TestAFullRingFirstDropsStacksAndThenCountsWhatItLoses(t *testing.T) {
	p, _, _ := sampleProgram(t, testproc.Source("moments.c"), "crowd", "200")
	// The first records to be lost are the few of brief sleeps, which give way before the ring is full.
	testproc.Eventually(t, "many records are lost", func() bool {
		lost, _ := p.Losses()
		return lost > 10_000
	})
	whole, dropped := 0, 0
	p.Drain(reports(func(r Report) {
		registers := r.Context.Registers()
		_, copied := r.Stack.Word(registers.SP())
		switch {
		case r.Dropped:
			dropped++
		case copied:
			whole++
		case r.ExactFrom <= r.Until:
			t.Fatalf("a copy has no stack, and does not say so: %+v", r)
		}
	}))
	if whole < 1000 || dropped < 1000 {
		t.Errorf("%d copies are whole, and %d have only their state", whole, dropped)
	}
}

func TestInspectAgreesWithProc(t *testing.T) {
	p, _, threads := sampleProgram(t, testproc.Source("shapes.c"), "inlined-asleep", "large-asleep")
	testproc.Eventually(t, "all three threads sleep where /proc says", func() bool {
		return len(threads) == 3 && !slices.ContainsFunc(threads, func(who Identity) bool {
			r, alive := p.Inspect(who.Task)
			call := proc.SyscallOf(who.TID)
			return !alive || call == nil || *call != r.Syscall() || r.Activity.String() != "sleep" || !p.StillOff(who.Task, r.Left)
		})
	})
}

// bytesOf lists what was read byte by byte, so that it does not matter where one read ends.
func bytesOf(memory unwind.Memory) map[uint64]byte {
	all := map[uint64]byte{}
	for _, region := range memory {
		for i, b := range region.Data {
			all[region.Address+uint64(i)] = b
		}
	}
	return all
}

func TestTheProgramsCarryOutAPlanAsReadplanDoes(t *testing.T) {
	p, target, threads := sampleProgram(t, "testdata/list.c")
	places := testproc.ParseCounts(target.Ask(""))
	text := [2]readplan.Branch{{Pointer: 8, Size: 8}, {Size: 100}}
	plan := readplan.Plan{
		{Hops: []readplan.Hop{{Offset: int64(places["head"]), Size: 8}, {Size: 16, Branch: text}}, Repeat: 1000},
		{Hops: []readplan.Hop{{Offset: int64(places["bounds"]), Size: 16}}, Stack: true},
		{Origin: readplan.ThreadPointer, Hops: []readplan.Hop{{Size: 8}}},
		{Origin: readplan.Register, Register: arch.Host.SP, Hops: []readplan.Hop{{Offset: 256, Size: 8}}},
		{Hops: []readplan.Hop{{Offset: 8, Size: 8}, {Size: 8}}},
	}
	p.Configure(threads[0].Task, Settings{Extent: &walk.Extent{}, Plan: plan}, &Configured{})
	p.Drain(reports(func(Report) {}))
	memory := proc.NewMemory(target.PID)
	memory.Reopen()
	defer memory.Close()
	compared := false
	testproc.Eventually(t, "the thread has copied itself", func() bool {
		target.Ask("")
		testproc.Eventually(t, "its stack is as it was in the last read", func() bool {
			call := proc.SyscallOf(target.PID)
			return call != nil && call.Call == unix.SYS_READ
		})
		p.Drain(reports(func(r Report) {
			if compared || len(r.Planned) == 0 || r.Syscall().Call != unix.SYS_READ {
				return
			}
			compared = true
			want, registers := readplan.NewResult(), r.Context.Registers()
			want.Run(plan, &registers, r.ThreadPointer, memory)
			if got, want := bytesOf(r.Planned), bytesOf(want.Memory); len(got) < 10_000 || !reflect.DeepEqual(got, want) {
				t.Errorf("the program has read %d bytes, and readplan %d or others", len(got), len(want))
			}
		}))
		return compared
	})
}

func TestDetachedProbesReportNothing(t *testing.T) {
	p, _, _ := sampleProgram(t, testproc.Source("split.c"))
	p.Detach()
	p.Reset()
	time.Sleep(20 * time.Millisecond)
	p.Drain(reports(func(r Report) { t.Errorf("got %+v", r) }))
	if err := p.Attach(); err != nil {
		t.Fatal(err)
	}
	if threads, err := p.Admit(nil); len(threads) > 0 || err != nil {
		t.Errorf("the members have the threads %+v, and the error is %v", threads, err)
	}
}

func TestBuffersStayModestOnALargeHost(t *testing.T) {
	if total := ringSizeFor(256) + 256*(eventBufferSize+os.Getpagesize()); total > 66<<20 {
		t.Errorf("%d bytes", total)
	}
}

func checkProcessEvent(t *testing.T, record []byte) {
	if event := parseProcessEvent(record); !strings.Contains(string(record), event.Name) || !strings.Contains(string(record), event.Mapping.Path) {
		t.Errorf("%x gave %+v", record, event)
	}
}

func TestProcessEventsOfAnySize(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		record := binary.NativeEndian.AppendUint32(nil, r.Uint32N(unix.PERF_RECORD_MMAP2+2))
		for range r.IntN(100) {
			record = append(record, byte(r.IntN(256)))
		}
		checkProcessEvent(t, record)
	}
}

func FuzzProcessEvent(f *testing.F) {
	f.Add(append([]byte{unix.PERF_RECORD_MMAP2}, make([]byte, 90)...))
	f.Fuzz(checkProcessEvent)
}

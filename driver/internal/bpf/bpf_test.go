package bpf

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func loadProbes(t *testing.T, descendants bool) *Probes {
	testproc.SkipIfShort(t, "root")
	p, err := Load(descendants)
	if err != nil {
		t.Fatalf("%+v", err)
	}
	t.Cleanup(p.Close)
	return p
}

func admit(t *testing.T, p *Probes, pid int) {
	iterator, err := p.ThreadIterator(pid)
	if err != nil {
		t.Fatal(err)
	}
	defer iterator.Close()
	if iterateErr := p.Iterate(iterator, func(task *Task) { err = p.AddMember(task.HostPID) }); iterateErr != nil || err != nil {
		t.Fatal(iterateErr, err)
	}
	if err := p.RunClocks(time.Millisecond); err != nil {
		t.Fatal(err)
	}
}

func TestOnlyMembersLeaveTheKernel(t *testing.T) {
	for _, descendants := range []bool{false, true} {
		p := loadProbes(t, descendants)
		program := testproc.Build(t, testproc.Source("split.c"))
		member := testproc.Start(t, program)
		testproc.Start(t, program)
		admit(t, p, member.PID)
		var samples []*Sample
		testproc.Eventually(t, "samples come", func() bool {
			samples = p.TakeSamples(samples, 0)
			return len(samples) > 100
		})
		for _, s := range samples {
			registers := s.Context.Registers()
			if _, copied := s.Memory.Word(registers.SP()); int(s.PID) != member.PID || !copied || string(s.Name()) != "split" {
				t.Fatalf("a sample of %d (%s), with %d bytes", s.PID, s.Name(), s.Size())
			}
		}
	}
}

func TestSamplesThatDoNotFitAreCounted(t *testing.T) {
	p := loadProbes(t, false)
	admit(t, p, testproc.Start(t, testproc.Build(t, testproc.Source("shapes.c")), "nested", "nested").PID)
	testproc.Eventually(t, "samples are lost", func() bool { return p.LostSamples() > 5 })
	samples := p.TakeSamples(nil, 0)
	testproc.Eventually(t, "samples come again", func() bool {
		kept := len(samples)
		samples = p.TakeSamples(samples, 0)
		return len(samples) > kept
	})
	for _, s := range samples {
		if registers := s.Context.Registers(); registers.SP()-s.Memory[0].Address > 2*chunkSize || s.Size() > leastWindow {
			t.Fatalf("a sample at %#x has %d bytes from %#x", registers.SP(), s.Size(), s.Memory[0].Address)
		}
	}
}

func TestTheIteratorAgreesWithProc(t *testing.T) {
	p := loadProbes(t, false)
	target := testproc.Start(t, testproc.Build(t, testproc.Source("shapes.c")), "inlined-asleep", "large-asleep")
	iterator, err := p.ProcessIterator(target.PID)
	if err != nil {
		t.Fatal(err)
	}
	defer iterator.Close()
	testproc.Eventually(t, "all threads sleep where /proc says", func() bool {
		agreeing := 0
		_ = p.Iterate(iterator, func(task *Task) {
			if call := proc.SyscallOf(int(task.TID)); call != nil && *call == task.Syscall() && task.Activity().String() == "sleep" {
				agreeing++
			}
		})
		return agreeing == 3
	})
}

func TestBuffersStayModestOnALargeHost(t *testing.T) {
	if total := sampleRingSize(256) + 256*(newsSize+os.Getpagesize()); total > 64<<20 {
		t.Errorf("%d bytes", total)
	}
}

func checkNews(t *testing.T, record []byte) {
	if news := parseNews(record); !strings.Contains(string(record), news.Name) || !strings.Contains(string(record), news.Mapping.Path) {
		t.Errorf("%x gave %+v", record, news)
	}
}

func TestNewsOfAnySize(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		record := binary.NativeEndian.AppendUint32(nil, r.Uint32N(unix.PERF_RECORD_MMAP2+2))
		for range r.IntN(100) {
			record = append(record, byte(r.IntN(256)))
		}
		checkNews(t, record)
	}
}

func FuzzNews(f *testing.F) {
	f.Add(append([]byte{unix.PERF_RECORD_MMAP2}, make([]byte, 90)...))
	f.Fuzz(checkNews)
}

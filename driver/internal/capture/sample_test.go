package capture

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// The addresses of a made-up process.
const (
	globalsAt = 0x40_0000
	heapAt    = 0x1000_0000
	stackAt   = 0x7000_0000
	threadAt  = stackAt + 0x1000
	// argument is the register in which the captured function has its request.
	argument = 3
)

// script is a made-up process with one thread, whose copies go through a real Capturer.
type script struct {
	capturer *Capturer
	process  *walk.Process
	site     *module.Site
	notes    any
	memory   unwind.Memory
}

// newScript captures "value" with a program, in a function or as a global.
func newScript(function string, p *program) *script {
	s := &script{site: &module.Site{Module: &module.Module{}}}
	for _, address := range []uint64{globalsAt, heapAt, stackAt} {
		s.memory = append(s.memory, unwind.Region{Address: address, Data: make([]byte, 1<<20)})
	}
	s.process = walk.NewProcess(module.NewCache().NewForeignSpace(func(address uint64, into []byte) int { return copy(into, s.memory.From(address)) }))
	s.capturer = New([]stacks.Capture{{Name: "value", Function: function}}, nil, &meter.Meter{}, false)
	l := s.capturer.layoutOf(s.process)
	if function == "" {
		s.capturer.planGlobals(l, programs{p}, nil)
	} else {
		s.capturer.planGlobals(l, programs{nil}, nil)
		l.sites.Put(s.site, programs{p}, maxSites)
	}
	return s
}

func (s *script) setWord(address, word uint64) {
	binary.LittleEndian.PutUint64(s.memory.From(address), word)
}
func (s *script) setText(address uint64, text string) {
	copy(s.memory.From(address), text+"\x00")
}

// take copies the thread as an engine does, by the present plan. Unwinding finds the request in the captured frame.
func (s *script) take(leaf arch.Registers, request uint64) *Sample {
	planned := readplan.NewResult()
	planned.Run(s.capturer.Plan(s.process, &s.notes), &leaf, threadAt, s.process)
	if s.notes == nil {
		s.notes = &guesses{}
	}
	stack := unwind.Region{Address: stackAt, Data: s.memory.From(stackAt)[:512]}
	sample := &Sample{
		capturer: s.capturer, layout: s.capturer.layoutOf(s.process), guesses: s.notes.(*guesses), space: s.process.Space,
		addresses: &walk.Addresses{Sites: []*module.Site{s.site}},
		copy:      walk.Copy{Registers: leaf, ThreadPointer: threadAt, Memory: unwind.Memory{stack}, Planned: planned.Memory},
	}
	f := leafOf(sample.copy)
	f.Registers.Set(argument, request)
	sample.frames = map[*module.Site]*frame{s.site: f}
	sample.evaluate()
	return sample
}

func textAt(pointer bytecode.Code) *program {
	return &program{Type: gdb.Type{Kind: gdb.TextPointer}, value: pointer.Then(bytecode.OpLoad, 8)}
}

// requestPath is request->path, where that is the second word of a request.
var requestPath = textAt(bytecode.Code{{Operation: bytecode.OpRegister, Operand: argument}}.Plus(8))

// serve makes a request at a fresh address, which a callee has in its register or has saved in one of some slots.
func (s *script) serve(random *rand.Rand, slots int, path string) *Sample {
	request := heapAt + 4096*random.Uint64N(200)
	s.setWord(request+8, request+2048)
	s.setText(request+2048, path)
	clear(s.memory.From(stackAt)[:512])
	var leaf arch.Registers
	if slot := random.IntN(slots + 1); slot == slots {
		leaf.Set(argument, request)
	} else {
		leaf.Set(argument, heapAt+4096*random.Uint64N(200)) // The callee has another request there.
		s.setWord(stackAt+64*uint64(slot), request)
	}
	return s.take(leaf, request)
}

func TestAnArgumentIsFoundWhereverCalleesKeepIt(t *testing.T) {
	s := newScript("handle", requestPath)
	random := rand.New(rand.NewPCG(1, 2))
	missing := 0
	for n := range 300 {
		path := fmt.Sprint("/", n)
		sample := s.serve(random, 4, path)
		if value, given := sample.Values["value"]; given && value != path {
			t.Fatalf("request %s has the value %s", path, value)
		} else if !given && (sample.Reasons["value"] != notCopied || !sample.betterNextTime) {
			t.Fatalf("request %s: %+v", path, sample)
		} else if !given {
			missing++
		}
	}
	if missing != 5 {
		t.Errorf("%d values are missing, want one for the first sight of each of the 5 places", missing)
	}
}

func TestANewThreadStartsFromTheGuessesOfAnother(t *testing.T) {
	s := newScript("handle", requestPath)
	random := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		s.serve(random, 1, "/old")
	}
	s.notes = nil
	if sample := s.serve(random, 1, "/new"); sample.Values["value"] != "/new" {
		t.Errorf("%+v", sample.Captured)
	}
}

func TestAGlobalIsInTheFirstCopy(t *testing.T) {
	s := newScript("", textAt(bytecode.ThreadPointer().Plus(-16).Then(bytecode.OpLoad, 8).Plus(104)))
	for _, c := range []struct {
		session, statement uint64
		value, reason      string
	}{
		{heapAt, heapAt + 4096, "SELECT 1", ""},
		{heapAt + 512, heapAt + 1<<20 - 9, "SELECT 2", ""}, // The text ends with the memory.
		{heapAt, 0, "", gdb.NullText},
		{heapAt, 0x5000, "", "Cannot access memory at address 0x5000"},
	} {
		s.setWord(threadAt-16, c.session)
		s.setWord(c.session+104, c.statement)
		s.setText(c.statement, c.value)
		sample := s.take(arch.Registers{}, 0)
		if sample.Values["value"] != c.value || sample.Reasons["value"] != c.reason || sample.LacksMemory {
			t.Errorf("got %+v, want %+v", sample.Captured, c)
		}
	}
}

func TestAnElementIsFoundOnceItsIndexWasSeen(t *testing.T) {
	index := bytecode.Constant(globalsAt).Then(bytecode.OpLoad, 4)
	s := newScript("", textAt(bytecode.Constant(heapAt).Apply(bytecode.Add, index.Apply(bytecode.Multiply, bytecode.Constant(4096)))))
	for i, name := range []string{"zero", "one"} {
		element := heapAt + 4096*uint64(i)
		s.setWord(element, element+2048)
		s.setText(element+2048, name)
	}
	var got []string
	for _, i := range []uint64{1, 1, 0, 0, 1} {
		s.setWord(globalsAt, i)
		got = append(got, s.take(arch.Registers{}, 0).Values["value"])
	}
	if fmt.Sprintf("%q", got) != `["" "one" "" "zero" "one"]` {
		t.Errorf("got %q", got)
	}
}

func TestACopyAtANewAddressIsFinishedLater(t *testing.T) {
	s := newScript("handle", requestPath)
	known := s.site
	s.site = &module.Site{Module: known.Module}
	s.setWord(stackAt+8, stackAt+64)
	s.setText(stackAt+64, "/then")
	sample := s.take(arch.Registers{}, stackAt)
	if !sample.unfinished || sample.Applies() {
		t.Fatalf("%+v", sample)
	}
	sample.keepCopy()
	s.setText(stackAt+64, "/now")
	sample.layout.sites.Put(s.site, programs{requestPath}, maxSites)
	if got := sample.Finish()["value"]; got != "/then" {
		t.Errorf("got %q", got)
	}
}

func TestSourceName(t *testing.T) {
	for symbol, want := range map[string]string{
		"_Z16thd_query_unsafeP3THD": "thd_query_unsafe", "optind@GLIBC_2.2.5": "optind", "_Z1fv.cold": "_Z1fv.cold", "_ZN3THD5queryEv": "_ZN3THD5queryEv",
		"_Z99999999999999999999999f": "_Z99999999999999999999999f", "_Z": "_Z",
	} {
		if got := sourceName(symbol); got != want {
			t.Errorf("%s is %s, want %s", symbol, got, want)
		}
	}
}

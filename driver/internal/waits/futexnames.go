package waits

import (
	"fmt"
	"path"
	"regexp"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
	"pmprof/stacks/linkname"
	"pmprof/stacks/waiting"
)

// symbolsQuestion has a module's symbol tables read, which takes long for a large program.
type symbolsQuestion struct{ module *module.Module }

func (q symbolsQuestion) answer(*survey) any {
	q.module.Symbol(0)
	return nil
}

func (s *Sleep) hasSymbols(m *module.Mapping) bool {
	if m == nil || m.Module.HasReadSymbols() {
		return true
	}
	s.process.tracker.surveyor.ask(symbolsQuestion{m.Module}, time.Time{})
	return false
}

// futexCall is a futex, and where the call and the word are.
type futexCall struct {
	futex
	pc uint64
	// caller is a mapping of the module that made the call, and home one of the module whose data has the word.
	// Either may be nil.
	caller, home *module.Mapping
	library      string
}

func newFutexCall(call *proc.Syscall, w *window, mappings []*module.Mapping) *futexCall {
	c := &futexCall{pc: call.PC, caller: moduleAt(mappings, call.PC)}
	if c.caller != nil {
		c.library = path.Base(c.caller.Module.Path)
	}
	c.futex = recognise(call, w, c.library)
	c.home = moduleAt(mappings, c.address)
	return c
}

// moduleAt returns a mapping of the module whose code or data has an address, or nil.
func moduleAt(mappings []*module.Mapping, address uint64) *module.Mapping {
	for _, m := range mappings {
		if m.Module != nil && m.Module.Start <= address-m.Bias && address-m.Bias < m.Module.End {
			return m
		}
	}
	return nil
}

// libcFunction matches the functions in which a static glibc or musl calls futex.
var libcFunction = regexp.MustCompile(`^_+(GI_+)?(lll_|futex_|pthread_|new_sem_|cp_|syscall_c|internal_syscall_cancel|timedwait|wait$|lock$)|^pthread_|^sccp$`)

// futexNames caches what symbol tables tell of a process's futexes, since the same few are slept on again and again.
type futexNames struct {
	byLibc  stacks.Cache[place, bool]
	objects stacks.Cache[objectKey, string]
}

// place is an address in a process, with the module that was there, or nil.
type place struct {
	module  *module.Module
	address uint64
}

func placeOf(m *module.Mapping, address uint64) place {
	if m == nil {
		return place{nil, address}
	}
	return place{m.Module, address}
}

type objectKey struct {
	word   place
	before uint64
}

// byLibc says whether the call is libc's own. Other code calls futex for locks of its own design, whose memory
// may look like anything.
func (c *futexCall) byLibc() bool {
	if c.caller == nil {
		return false
	}
	function, _ := c.caller.Module.Symbol(c.pc - 1 - c.caller.Bias)
	if waiting.IsLibc(c.library) {
		return function != "syscall"
	}
	return function == "" || libcFunction.MatchString(function)
}

// describe sets a wait's kind and object. It may read symbol tables.
func (c *futexCall) describe(wait *stacks.Wait, names *futexNames) {
	byLibc := names.byLibc.Load(placeOf(c.caller, c.pc), func(place) bool { return c.byLibc() }, maxCached)
	if !c.kernelOwned && !byLibc {
		c.futex = futex{address: c.address, kind: stacks.WaitOther}
	}
	wait.Kind = c.kind
	if !c.nameless {
		key := objectKey{placeOf(c.home, c.address), c.before}
		wait.Object = names.objects.Load(key, func(objectKey) string { return c.object() }, maxCached)
	}
}

// object returns the symbol of the lock or condition, with an offset if that is a part of something larger.
// Without a symbol it returns the address.
func (c *futexCall) object() string {
	if c.home != nil {
		// Going by the word itself, the symbol is right even if the start of the object was misjudged.
		symbol, offset := c.home.Module.Symbol(c.address - c.home.Bias)
		symbol = linkname.Demangle(symbol)
		if offset > c.before {
			return fmt.Sprintf("%s+%d", symbol, offset-c.before)
		}
		if symbol != "" {
			return symbol
		}
	}
	return fmt.Sprintf("%#x", c.address-c.before)
}

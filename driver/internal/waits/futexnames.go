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

// symbolsQuery has a module's symbol tables read, which takes long for a large program.
type symbolsQuery struct{ module *module.Module }

func (q symbolsQuery) resolve(*scan) any {
	q.module.Symbol(0)
	return nil
}

func (s *Sleep) hasSymbols(m *module.Mapping) bool {
	if m == nil || m.Module.HasReadSymbols() {
		return true
	}
	s.process.tracker.scanner.ask(symbolsQuery{m.Module}, time.Time{})
	return false
}

// libcFunction matches the functions in which a static glibc or musl calls futex.
var libcFunction = regexp.MustCompile(`^_+(GI_+)?(lll_|futex_|pthread_|new_sem_|cp_|syscall_c|internal_syscall_cancel|timedwait|wait$|lock$)|^pthread_|^sccp$`)

// futexNames caches what symbol tables tell of a process's futexes, since the same few are slept on again and again.
type futexNames struct {
	callers   stacks.Cache[place, caller]
	objects   stacks.Cache[place, string]
	passesTwo stacks.Cache[*module.Site, bool]
}

// place is an address in a process, with the mapping of the module that is there, or nil.
type place struct {
	mapping *module.Mapping
	address uint64
}

// caller is the code that called futex.
type caller struct {
	// library is the module's name without its folder, and function is "" if that has no symbol.
	library, function string
	// isLibc says that the call is libc's own. Other code calls futex for locks of its own design, whose memory may
	// look like anything.
	isLibc bool
}

func callerAt(pc place) caller {
	m := pc.mapping
	if m == nil {
		return caller{}
	}
	c := caller{library: path.Base(m.Module.Path)}
	c.function, _ = m.Module.Symbol(pc.address - 1 - m.Bias)
	if waiting.IsLibc(c.library) {
		c.isLibc = c.function != "syscall"
	} else {
		c.isLibc = c.function == "" || libcFunction.MatchString(c.function)
	}
	return c
}

// describe recognises the futex of a call, and sets a wait's kind and object. It may read symbol tables.
func (n *futexNames) describe(wait *stacks.Wait, call *proc.Syscall, w *window, mappings []*module.Mapping) futex {
	code, data := module.FindModule(mappings, call.PC), module.FindModule(mappings, call.Args[0])
	by := n.callers.Load(place{code, call.PC}, callerAt, maxCached)
	f := recognise(call, w, by)
	wait.Kind = f.kind
	if !f.nameless {
		wait.Object = n.objects.Load(place{data, f.address - f.offset}, f.name, maxCached)
	}
	return f
}

// name returns the symbol of the lock or condition, with an offset if that is a part of something larger.
// Without a symbol it returns the address.
func (f *futex) name(start place) string {
	if data := start.mapping; data != nil {
		// Going by the word itself, the symbol is right even if the start of the object was misjudged.
		symbol, offset := data.Module.Symbol(f.address - data.Bias)
		symbol = linkname.Demangle(symbol)
		if offset > f.offset {
			return fmt.Sprintf("%s+%d", symbol, offset-f.offset)
		}
		if symbol != "" {
			return symbol
		}
	}
	return fmt.Sprintf("%#x", start.address)
}

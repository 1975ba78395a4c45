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
	callers stacks.Cache[place, caller]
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

// caller is the code that called futex.
type caller struct {
	// library is the module's name without its folder, and function is "" if that has no symbol.
	library, function string
	// isLibc says that the call is libc's own. Other code calls futex for locks of its own design, whose memory may
	// look like anything.
	isLibc bool
}

func callerAt(m *module.Mapping, pc uint64) caller {
	if m == nil {
		return caller{}
	}
	c := caller{library: path.Base(m.Module.Path)}
	c.function, _ = m.Module.Symbol(pc - 1 - m.Bias)
	if waiting.IsLibc(c.library) {
		c.isLibc = c.function != "syscall"
	} else {
		c.isLibc = c.function == "" || libcFunction.MatchString(c.function)
	}
	return c
}

// describe recognises the futex of a call, and sets a wait's kind and object. It may read symbol tables.
func (n *futexNames) describe(wait *stacks.Wait, call *proc.Syscall, w *window, mappings []*module.Mapping) futex {
	code, data := moduleAt(mappings, call.PC), moduleAt(mappings, call.Args[0])
	by := n.callers.Load(placeOf(code, call.PC), func(place) caller { return callerAt(code, call.PC) }, maxCached)
	f := recognise(call, w, by)
	wait.Kind = f.kind
	if !f.nameless {
		key := objectKey{placeOf(data, f.address), f.before}
		wait.Object = n.objects.Load(key, func(objectKey) string { return f.name(data) }, maxCached)
	}
	return f
}

// name returns the symbol of the lock or condition, with an offset if that is a part of something larger.
// Without a symbol it returns the address. data is a mapping of the module that holds it, or nil.
func (f *futex) name(data *module.Mapping) string {
	if data != nil {
		// Going by the word itself, the symbol is right even if the start of the object was misjudged.
		symbol, offset := data.Module.Symbol(f.address - data.Bias)
		symbol = linkname.Demangle(symbol)
		if offset > f.before {
			return fmt.Sprintf("%s+%d", symbol, offset-f.before)
		}
		if symbol != "" {
			return symbol
		}
	}
	return fmt.Sprintf("%#x", f.address-f.before)
}

package trace

import (
	"encoding/binary"
	"slices"
	"strings"

	"pmprof/driver/internal/module"
)

// The symbol of an ifunc, such as strlen, is that of a resolver, which runs once and picks one of
// several variants. Left to itself, gdb breaks in the resolver, or follows it in one process only,
// and fails an assertion if there are two. So the variants get breakpoints of their own, or, where
// they have no names, the PLT entries that lead to them.

// indirect is an ifunc.
type indirect struct {
	// symbol is the resolver.
	symbol
	variants []symbol
}

// readIndirect returns the ifuncs of a module, with those of their variants that are among symbols.
func readIndirect(m *module.Module, symbols, resolvers []symbol) []indirect {
	list := make([]indirect, len(resolvers))
	for i, resolver := range resolvers {
		list[i].symbol = resolver
		code := make([]byte, min(resolver.size, 1<<16))
		if !m.IsAMD64() || !m.Read(resolver.address, code) {
			continue
		}
		for _, address := range loadedAddresses(code, resolver.address) {
			if at, ok := symbolAt(symbols, address); ok && symbols[at].address == address && !slices.Contains(list[i].variants, symbols[at]) {
				list[i].variants = append(list[i].variants, symbols[at])
			}
		}
	}
	return list
}

// loadedAddresses finds "lea 0x1234(%rip),%rax" and "mov $0x401234,%eax" in x86-64 code, for any
// register. It tries every byte, so the caller must check that a function starts at an address.
func loadedAddresses(code []byte, start uint64) (addresses []uint64) {
	for i := 0; i+5 <= len(code); i++ {
		operand := binary.LittleEndian.Uint32(code[i+1:])
		switch {
		case i > 0 && code[i-1] == 0x8d && code[i]&0xc7 == 0x05:
			addresses = append(addresses, start+uint64(i+5)+uint64(int32(operand)))
		case code[i]&0xf8 == 0xb8 && operand >= 1<<22: // below that it is a number, or the code is movable
			addresses = append(addresses, uint64(operand))
		}
	}
	return addresses
}

// indirectNames returns the names to break at for the ifuncs of a module that a place means.
func (tr *Tracer) indirectNames(w *where, m *module.Module) (names []string) {
	for _, f := range tr.indirect[m] {
		if !w.means(f.symbol) {
			continue
		}
		if !isPattern(w) {
			tr.dropResolverBreakpoint(w)
		}
		if len(f.variants) == 0 {
			names = append(names, f.linkName+"@plt")
			w.viaPLT[m] = true
			tr.session.note("%s is picked at run time from variants that have no symbols in %s, so only calls through a PLT were counted; its debug file would show all",
				f.name(), m.Path)
		}
		for _, variant := range f.variants {
			names = append(names, variant.linkName)
		}
		for _, other := range tr.indirect[m] {
			shares := slices.ContainsFunc(other.variants, func(s symbol) bool { return slices.Contains(f.variants, s) })
			if shares && other.address != f.address && !w.means(other.symbol) && !strings.HasPrefix(other.linkName, "_") {
				tr.session.note("%s shares its code with %s, whose calls were counted too", f.name(), other.name())
			}
		}
	}
	return names
}

// dropResolverBreakpoint removes a place's own breakpoint if gdb has made it one for a resolver.
// It stays where it also serves ordinary functions of that name.
func (tr *Tracer) dropResolverBreakpoint(w *where) {
	reply, _ := tr.session.do("-break-info %s", w.numbers[0]) // should gdb have ended, the next command says so
	for _, breakpoint := range reply.Get("BreakpointTable").Get("body").Items {
		if strings.Contains(breakpoint.Str("type"), "IFUNC") {
			tr.session.remove(w.numbers[:1])
		}
	}
}

// isDetour says whether a thread at a place's breakpoint is in a resolver, or in a variant whose
// call was counted before: in the PLT, or in another variant.
func (tr *Tracer) isDetour(t *thread, w *where, frames []frame) bool {
	site := frames[0].Site
	if site == nil {
		return false
	}
	inVDSO := site.Frame.Module == "[vdso]" // it has the variants of time and gettimeofday
	if !isPattern(w) && !strings.HasSuffix(frames[0].Name, "@plt") && (w.viaPLT[site.Module] || len(w.viaPLT) > 0 && inVDSO) {
		return true
	}
	return slices.ContainsFunc(tr.indirect[site.Module], func(f indirect) bool {
		return f.holds(site.Address) || f.variantAt(site.Address) >= 0 && w.means(f.symbol) && f.isHandedOn(t.process, frames)
	})
}

func (f indirect) variantAt(address uint64) int {
	return slices.IndexFunc(f.variants, func(s symbol) bool { return s.holds(address) })
}

// indirectCall is a place that calls an ifunc, and so always reaches the same variant first.
type indirectCall struct {
	from     *module.Site
	resolver uint64
}

// isHandedOn says whether the leaf variant got its call from another, as __strspn_sse42 leaves long
// sets to __strspn_generic. After a jump, only the earlier hit shows that.
func (f indirect) isHandedOn(p *process, frames []frame) bool {
	if len(frames) < 2 || frames[1].Site == nil {
		return false
	}
	leaf := frames[0].Site
	from := frames[1].Site
	variant := f.variantAt(leaf.Address)
	if caller := f.variantAt(from.Address); from.Module == leaf.Module && caller >= 0 {
		return caller != variant
	}
	call := indirectCall{from, f.address}
	if _, known := p.picked[call]; !known {
		p.picked[call] = variant
	}
	return p.picked[call] != variant
}

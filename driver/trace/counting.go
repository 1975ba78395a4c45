package trace

// This file decides whether a thread that reaches the start of a function has made a call. Optimized code
// has several ways to get there without one.

import (
	"slices"
	"strings"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/trace/internal/code"
)

// counts says whether a thread at one of a place's addresses makes a hit, apart from the condition. The
// frames are leaf first. They start with the place's own, and need not go beyond the first physical caller.
func (tr *Tracer) counts(p *place, in *process, frames []gdb.Frame) bool {
	leaf := frames[0]
	if !p.entry || leaf.Site == nil || leaf.Site.Module == nil {
		return true
	}
	file := tr.file(leaf.Site.Module)
	if !leaf.Inlined {
		// A part is the rest of a call whose start was hit already.
		return !file.InClone(leaf.Site.Address, "part") && !isDetour(p, in, file, frames)
	}
	depth := slices.IndexFunc(frames, func(f gdb.Frame) bool { return !f.Inlined })
	if !file.RunsOncePerCall(leaf.Site.Address, depth) {
		tr.note("the copy of %s that is inlined in %s was not counted: its first instruction does not run once for each call", leaf.Name, frames[1].Name)
		return false
	}
	tr.note("%s was hit where it is inlined: such hits have no return, and the optimizer may have merged or repeated them", leaf.Name)
	return true
}

// isLoopHead says whether a function can come back to a site by a jump. A call that is hit there has to be
// followed to its end, so that the turns of its loop are not counted as calls.
func (tr *Tracer) isLoopHead(site *module.Site) bool {
	return site != nil && site.Module != nil && tr.file(site.Module).IsLoopHead(site.Address)
}

// isDetour says whether the leaf is an ifunc's resolver, or a variant whose call was counted before: in the
// PLT, or in another variant.
func isDetour(p *place, in *process, file *code.File, frames []gdb.Frame) bool {
	inVDSO := file.Path == "[vdso]" // It has the variants of time and gettimeofday.
	countedInPLT := p.viaPLT[file.Module] || len(p.viaPLT) > 0 && inVDSO
	if countedInPLT && !p.isPattern() && !strings.HasSuffix(frames[0].Name, "@plt") {
		return true
	}
	address := frames[0].Site.Address
	return slices.ContainsFunc(file.IFuncsAt(address), func(ifunc code.IFunc) bool {
		return ifunc.InResolver(address) || p.means(ifunc.Resolver) && in.isHandedOn(ifunc, frames)
	})
}

// ifuncCall is a site that calls an ifunc, and so always reaches the same variant first.
type ifuncCall struct {
	from     *module.Site
	resolver uint64
}

// isHandedOn says whether the leaf variant got its call from another, as __strspn_sse42 leaves long
// sets to __strspn_generic. After a jump, only the earlier hit shows that.
func (p *process) isHandedOn(ifunc code.IFunc, frames []gdb.Frame) bool {
	if len(frames) < 2 || frames[1].Site == nil {
		return false
	}
	leaf := frames[0].Site
	from := frames[1].Site
	variant := ifunc.VariantAt(leaf.Address)
	if caller := ifunc.VariantAt(from.Address); from.Module == leaf.Module && caller >= 0 {
		return caller != variant
	}
	call := ifuncCall{from, ifunc.Resolver.Start}
	if _, known := p.variants[call]; !known {
		p.variants[call] = variant
	}
	return p.variants[call] != variant
}

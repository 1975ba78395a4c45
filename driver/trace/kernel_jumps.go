package trace

// This file sees the longjmps and exceptions that leave calls.

import (
	"encoding/binary"
	"maps"
	"math/bits"
	"os"
	"slices"
	"strings"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/trace/internal/code"
	"pmprof/driver/trace/internal/uprobe"
)

// watchJumps puts probes at the longjmps and the catchers of a module. They come after those of the places, so that
// the kernel runs them first.
func (k *kernelTracer) watchJumps(p *image, m *module.Mapping) error {
	state := k.states[p]
	if state.jumpsWatched[placeOf(m)] {
		return nil
	}
	state.jumpsWatched[placeOf(m)] = true
	isLongjmp := k.jumps.Load(m.Module, k.jumpsIn, maxCached)
	var probes []uprobe.Probe
	for _, address := range slices.Sorted(maps.Keys(isLongjmp)) {
		probe := uprobe.Probe{Address: address}
		if isLongjmp[address] {
			hop := readplan.Hop{Offset: arch.Calls.JumpSPOffset, Size: 8}
			probe.Plan = readplan.Plan{{Origin: readplan.Register, Register: arch.Calls.FirstArgument, Hops: []readplan.Hop{hop}}}
		}
		probes = append(probes, probe)
	}
	guard := pointerGuard(p.code.TID)
	a, err := k.attach(p, m, probes, func(h *uprobe.Hit) {
		address := probes[h.Index].Address
		k.handleHit(p, h, address+m.Bias, func(t *kernelThread) {
			landing := h.Copy.Registers.SP() + 8 // A catcher is called from the frame that catches. On x86-64 that pushes a word.
			if isLongjmp[address] {
				landing = jumpTarget(h, guard)
			}
			if first := slices.IndexFunc(t.calls, func(c *call) bool { return c.callerSP <= landing }); first >= 0 {
				k.abandonCalls(t, first, h.Time)
			}
		})
	})
	if a != nil {
		a.onDetach = func() { delete(state.jumpsWatched, a.placed) }
	}
	return err
}

// jumpsIn returns the addresses of a module's longjmps and catchers. It is true for a longjmp.
func (k *kernelTracer) jumpsIn(m *module.Module) map[uint64]bool {
	found := map[uint64]bool{}
	for _, s := range k.file(m).Functions {
		// Newer versions of Rust have their catcher in a namespace.
		catches := func(name string) bool {
			return s.Name == name || strings.HasSuffix(s.Name, name) && strings.HasSuffix(code.Name(s), "::"+name)
		}
		if slices.Contains(longjmps, s.Name) || slices.ContainsFunc(catchers, catches) {
			found[s.Start] = slices.Contains(longjmps, s.Name)
		}
	}
	return found
}

// jumpTarget returns the stack pointer with which a longjmp will land. If that cannot be told, it returns the
// highest address, as if the jump left every call.
func jumpTarget(h *uprobe.Hit, guard uint64) uint64 {
	const addressBits = 48
	buffer, _ := h.Copy.Registers.Get(arch.Calls.FirstArgument)
	word, copied := h.Copy.Planned.Word(buffer + uint64(arch.Calls.JumpSPOffset))
	for _, sp := range []uint64{bits.RotateLeft64(word, -arch.Calls.JumpRotation) ^ guard, word} { // glibc's, and musl's
		if copied && sp>>addressBits == 0 {
			return sp
		}
	}
	return 1<<64 - 1
}

// pointerGuard returns the number with which glibc mangles the pointers in a jmp_buf. That is the second half
// of the random bytes that the kernel gives each program.
func pointerGuard(tid int) uint64 {
	const atRandom = 25
	vector, _ := os.ReadFile(proc.Path(tid, "auxv")) // A process that has gone jumps no more.
	var guard [8]byte
	for entry := range slices.Chunk(vector, 16) {
		if len(entry) == 16 && binary.NativeEndian.Uint64(entry) == atRandom {
			proc.ReadMemory(tid, binary.NativeEndian.Uint64(entry[8:])+8, guard[:])
		}
	}
	return binary.NativeEndian.Uint64(guard[:])
}

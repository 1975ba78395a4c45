package capture

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/stub"
)

// maxProbeReads stops gdb from following a linked list for ever, since no pointer in a probe's memory is null.
const maxProbeReads = 1000

// probe is a made-up thread at a real pc, whose other registers and memory hold random numbers. All those numbers
// differ, so the result of an expression shows which register or word it came from. And if gdb and the bytecode get
// the same result on a probe, they compute the same thing.
type probe struct {
	registers arch.Registers
	seed      uint64
	// files holds the mappings whose modules show their own bytes. gdb takes constants from there.
	files []*module.Mapping

	mu    sync.Mutex
	reads int
	// loaded holds the addresses of the words that were read.
	loaded []uint64
}

func newProbe(pc, seed uint64, files []*module.Mapping) *probe {
	p := &probe{seed: seed, files: files}
	numbers := rand.NewPCG(^seed, seed)
	for number := range uint8(arch.PC) {
		p.registers.Set(number, numbers.Uint64())
	}
	p.registers.Set(arch.PC, pc)
	return p
}

// view returns the thread in the form that the stub shows to gdb.
func (p *probe) view() stub.View {
	return stub.View{Registers: p.registers, Read: func(address uint64, into []byte) int {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.reads++
		if p.reads > maxProbeReads {
			return 0
		}
		if len(into) == 8 {
			p.loaded = append(p.loaded, address)
		}
		return copy(into, p.from(address, len(into)))
	}}
}

// frame returns the thread in the form that bytecode runs on.
func (p *probe) frame() *bytecode.Frame {
	return &bytecode.Frame{Registers: p.registers, ThreadPointer: bytecode.ThreadPointerMark, Memory: p}
}

// From implements bytecode.Memory. It gives single bytes, so that a module's own bytes reach to the end of its file.
func (p *probe) From(address uint64) []byte { return p.from(address, 1) }

func (p *probe) from(address uint64, wanted int) []byte {
	data := make([]byte, wanted)
	if m := module.FindModule(p.files, address); m != nil && m.Module.Read(address-m.Bias, data) {
		return data
	}
	for i := range data {
		const addressBits = 48 // On arm64 gdb drops the bits that may hold a tag.
		data[i] = byte(rand.NewPCG(p.seed, bytecode.ExtendZero(address+uint64(i), addressBits)).Uint64())
	}
	return data
}

// words returns the addresses that gdb has read a word from, with those words.
func (p *probe) words() (addresses, values []uint64) {
	p.mu.Lock()
	addresses = slices.Clone(p.loaded)
	p.mu.Unlock()
	for _, address := range addresses {
		values = append(values, binary.LittleEndian.Uint64(p.from(address, 8)))
	}
	return addresses, values
}

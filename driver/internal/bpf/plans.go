package bpf

import (
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/readplan"
)

// Plans keeps read plans in the map of that name, each once.
type Plans struct {
	Map *ebpf.Map
	// keys leads from a plan's bytes to its key. No key is used twice, so a stale one finds nothing.
	keys    map[string]uint32
	lastKey uint32
}

// Key returns the key that has copy_plan carry out a plan. It is 0 for an empty one.
func (p *Plans) Key(plan readplan.Plan) uint32 {
	if len(plan) == 0 {
		return 0
	}
	var encoded samplerPlan
	chains := encodePlan(plan, &encoded)
	text := unsafe.Slice((*byte)(unsafe.Pointer(&encoded)), uintptr(chains)*unsafe.Sizeof(samplerChain{}))
	if key, known := p.keys[string(text)]; known {
		return key
	}
	if p.keys == nil || len(p.keys) == int(p.Map.MaxEntries()) {
		for _, key := range p.keys {
			_ = p.Map.Delete(key)
		}
		p.keys = map[string]uint32{}
	}
	p.lastKey++
	if p.Map.Put(p.lastKey, unsafe.Pointer(&encoded)) != nil {
		return 0 // The values stay missing.
	}
	p.keys[string(text)] = p.lastKey
	return p.lastKey
}

// encodePlan returns how many chains it has filled in. It leaves out those that start at a register which BPF cannot see.
func encodePlan(plan readplan.Plan, into *samplerPlan) (count int) {
	for _, chain := range plan[:min(len(plan), readplan.MaxChains)] {
		word := slices.Index(arch.Host.Saved, chain.Register)
		if len(chain.Hops) == 0 || chain.Origin == readplan.Register && word < 0 {
			continue
		}
		hops := chain.Hops[:min(len(chain.Hops), readplan.MaxHops)]
		encoded := &into.Chains[count]
		count++
		*encoded = samplerChain{Origin: uint8(chain.Origin), Word: uint8(word), HopCount: uint8(len(hops)), Repeat: uint32(chain.Repeat)}
		if chain.Stack {
			encoded.Stack = 1
		}
		for i, hop := range hops {
			encoded.Hops[i].Read = encodeRead(hop.Offset, hop.Size, hop.Next)
			for j, branch := range hop.Branch {
				encoded.Hops[i].Branch[j] = encodeRead(branch.Offset, branch.Size, branch.Pointer)
			}
		}
	}
	return count
}

func encodeRead(offset int64, size, pointer int) samplerRead {
	return samplerRead{Offset: offset, Size: uint32(min(size, readplan.MaxSize)), Pointer: uint32(pointer)}
}

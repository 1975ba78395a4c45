package bytecode

import (
	"cmp"
	"slices"

	"pmprof/driver/internal/readplan"
)

// maxGap is how many bytes between two fields are copied to save a chain.
const maxGap = 256

// Chain is a chain of a read plan, whose start may still have to be guessed.
type Chain struct {
	Start Start
	Hops  []readplan.Hop
}

// Plan returns the chains as a read plan. None may start from a Pointer.
func (t *Tracer) Plan() (plan readplan.Plan) {
	for _, c := range t.Chains() {
		plan = append(plan, readplan.Chain{Origin: c.Start.Origin, Register: c.Start.Register, Hops: c.Hops})
	}
	return plan
}

// Chains returns as few chains as it takes to read all that was traced.
func (t *Tracer) Chains() (chains []Chain) {
	var starts []Start
	for _, r := range t.reads {
		if !slices.Contains(starts, r.path.start) {
			starts = append(starts, r.path.start)
		}
	}
	for _, start := range starts {
		own := slices.DeleteFunc(slices.Clone(t.reads), func(r read) bool { return r.path.start != start })
		for _, hops := range hopsFor(own, 0) {
			chains = append(chains, Chain{start, hops})
		}
	}
	return chains
}

// hopsFor returns the rest of each chain, for reads that all go through the same pointer after some loads.
func hopsFor(reads []read, loads int) (chains [][]readplan.Hop) {
	slices.SortStableFunc(reads, func(a, b read) int { return cmp.Compare(a.path.offsets[loads], b.path.offsets[loads]) })
	for len(reads) > 0 {
		hop, count := firstHop(reads, loads)
		onward := slices.DeleteFunc(slices.Clone(reads[:count]), func(r read) bool { return r.path.loads == loads })
		reads = reads[count:]
		if len(onward) == 0 {
			chains = append(chains, []readplan.Hop{hop})
		}
		for len(onward) > 0 {
			offset := onward[0].path.offsets[loads]
			same := 1
			for same < len(onward) && onward[same].path.offsets[loads] == offset {
				same++
			}
			hop.Next = int(offset - hop.Offset)
			for _, rest := range hopsFor(onward[:same], loads+1) {
				chains = append(chains, append([]readplan.Hop{hop}, rest...))
			}
			onward = onward[same:]
		}
	}
	return chains
}

// firstHop returns a hop that covers the first of some sorted reads and those close to it, and their number.
func firstHop(reads []read, loads int) (hop readplan.Hop, count int) {
	hop.Offset = reads[0].path.offsets[loads]
	for _, r := range reads {
		size := r.size
		if r.path.loads > loads { // Here it needs just the next pointer.
			size = 8
		}
		distance := uint64(r.path.offsets[loads] - hop.Offset)
		if count > 0 && (distance > uint64(hop.Size+maxGap) || int(distance)+size > readplan.MaxSize) {
			break
		}
		hop.Size = max(hop.Size, int(distance)+size)
		count++
	}
	return hop, count
}

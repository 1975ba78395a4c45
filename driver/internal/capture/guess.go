package capture

// A function's argument lies in a different place from one copy to the next: in a register, or in the stack slot where
// some callee has saved that. Only unwinding tells, and a plan is carried out before. So this file keeps score of the
// places that held the right pointer in a thread's last copies, and the plan starts from the few that cover most of them.

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"reflect"
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/walk"
)

const (
	// maxSlots bounds the stack slots that one copy can add to a route's places, and maxPlaces those that it keeps.
	maxSlots  = 16
	maxPlaces = 64
	// leastChosen is how many places of a route a plan has, even if fewer would have served so far.
	leastChosen = 3
)

// guesses predicts, from a thread's earlier copies, which memory its captures will need.
type guesses struct {
	// routes has the most recently needed first.
	routes []*route
	plan   readplan.Plan
}

// route is a chain that was needed, with the places at which its first pointer was found.
type route struct {
	// start is the chain's own, unless fromFrame is set.
	start     bytecode.Start
	fromFrame bool
	hops      []readplan.Hop
	// hits has a bit for each of the last 64 times that the route was needed, which is set if the place held the pointer.
	hits map[place]uint64
}

// place is where a pointer can be found without unwinding.
type place struct {
	kind placeKind
	// number is a register's, the address of a slot, or the pointer itself.
	number uint64
}

// placeKind is in the order of preference between places that have done equally well.
type placeKind uint8

const (
	// slotOfThread counts from the thread pointer. That lies at the top of a thread's stack, so other threads that run
	// the same code have the same slot.
	slotOfThread placeKind = iota
	slotAtAddress
	inRegister
	// unchanged is the guess that the pointer will be the same again.
	unchanged
)

// observe notes the chains that a copy needed.
func (g *guesses) observe(needed []bytecode.Chain, c *walk.Copy) {
	for _, chain := range slices.Backward(needed) {
		r := g.moveToFront(chain)
		if r.fromFrame {
			r.score(placesOf(chain.Start.Pointer, c))
		}
	}
	g.routes = g.routes[:min(len(g.routes), readplan.MaxChains)]
}

// moveToFront returns the route of a chain, which it adds if it is new.
func (g *guesses) moveToFront(chain bytecode.Chain) *route {
	found := &route{start: chain.Start, fromFrame: chain.Start.Pointer != 0, hops: chain.Hops}
	found.start.Pointer = 0
	index := slices.IndexFunc(g.routes, func(r *route) bool {
		return r.start == found.start && r.fromFrame == found.fromFrame && slices.Equal(r.hops, found.hops)
	})
	if index >= 0 {
		found = g.routes[index]
		g.routes = slices.Delete(g.routes, index, index+1)
	}
	g.routes = slices.Insert(g.routes, 0, found)
	return found
}

// placesOf returns the places that hold a pointer in a copy.
func placesOf(pointer uint64, c *walk.Copy) []place {
	var places []place
	stack := c.Memory[0]
	// The outer frames come first, since they last longest.
	for address := (stack.Address+uint64(len(stack.Data)))&^7 - 8; address-stack.Address < uint64(len(stack.Data)) && len(places) < maxSlots; address -= 8 {
		switch {
		case binary.LittleEndian.Uint64(stack.Data[address-stack.Address:]) != pointer:
		case c.ThreadPointer != 0:
			places = append(places, place{slotOfThread, address - c.ThreadPointer})
		default:
			places = append(places, place{slotAtAddress, address})
		}
	}
	for number := range uint8(arch.PC) {
		if value, known := c.Registers.Get(number); known && value == pointer {
			places = append(places, place{inRegister, uint64(number)})
		}
	}
	return append(places, place{unchanged, pointer})
}

// score adds one more time to the history, at which some places held the pointer.
func (r *route) score(right []place) {
	if r.hits == nil {
		r.hits = map[place]uint64{}
	}
	for p, hits := range r.hits {
		r.hits[p] = hits << 1
		// Most places that were right just once were so by chance, as is a pointer to a fresh allocation.
		if hits<<1 == 0 || len(r.hits) > maxPlaces && bits.OnesCount64(hits) == 1 {
			delete(r.hits, p)
		}
	}
	for _, p := range right {
		r.hits[p] |= 1
	}
}

// choose returns places by merit. Each next one is that which was right most often when those before it were not.
func (r *route) choose() (chosen []place) {
	var left []place
	for p := range r.hits {
		if len(r.hops) < readplan.MaxHops || p.kind >= inRegister { // A slot takes a hop of its own.
			left = append(left, p)
		}
	}
	var covered uint64
	gain := func(p place) int { return bits.OnesCount64(r.hits[p] &^ covered) }
	// Among places that add nothing, a kind that is not chosen yet is the best guard against a change.
	repeats := func(p place) int {
		if gain(p) > 0 {
			return 0
		}
		return countKind(chosen, p.kind)
	}
	for len(left) > 0 {
		best := slices.MinFunc(left, func(a, b place) int {
			return cmp.Or(
				gain(b)-gain(a),
				repeats(a)-repeats(b),
				cmp.Compare(a.kind, b.kind),
				bits.TrailingZeros64(r.hits[a])-bits.TrailingZeros64(r.hits[b]), // The one that was right more recently.
				cmp.Compare(b.number, a.number),
			)
		})
		if gain(best) == 0 && len(chosen) >= leastChosen || len(chosen) == readplan.MaxChains {
			break
		}
		chosen = append(chosen, best)
		covered |= r.hits[best]
		left = slices.DeleteFunc(left, func(p place) bool { return p == best })
	}
	return chosen
}

func countKind(places []place, kind placeKind) (count int) {
	for _, p := range places {
		if p.kind == kind {
			count++
		}
	}
	return count
}

// chains returns the route from each of its best places.
func (r *route) chains() (chains []readplan.Chain) {
	if !r.fromFrame {
		return []readplan.Chain{{Origin: r.start.Origin, Register: r.start.Register, Hops: r.hops}}
	}
	for _, p := range r.choose() {
		chain := readplan.Chain{Hops: slices.Clone(r.hops)}
		switch p.kind {
		case inRegister:
			chain.Origin = readplan.Register
			chain.Register = uint8(p.number)
		case unchanged:
			chain.Hops[0].Offset += int64(p.number)
		case slotOfThread:
			chain.Origin = readplan.ThreadPointer
			fallthrough
		case slotAtAddress:
			chain.Hops = slices.Insert(chain.Hops, 0, readplan.Hop{Offset: int64(p.number), Size: 8})
		}
		chains = append(chains, chain)
	}
	return chains
}

// replan makes a plan of every route's best chain, then every route's second best, and so on. It says whether that
// differs from the last.
func (g *guesses) replan() (changed bool) {
	var all [][]readplan.Chain
	for _, r := range g.routes {
		all = append(all, r.chains())
	}
	var plan readplan.Plan
	for rank := range readplan.MaxChains {
		for _, chains := range all {
			if rank < len(chains) && len(plan) < readplan.MaxChains {
				plan = append(plan, chains[rank])
			}
		}
	}
	changed = !reflect.DeepEqual(plan, g.plan)
	g.plan = plan
	return changed
}

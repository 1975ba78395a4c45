package bpf

import "slices"

// Quota identifies a control group that limits CPU time. It is 0 for none.
type Quota uint64

// FollowMoves has a Change of the kind Moved tell of each process that goes into another control group.
func (p *Probes) FollowMoves() { p.shared.FollowsMoves = 1 }

// quotas is the list of groups that the clocks check at each instant. Once it is full, the oldest entry makes room.
type quotas struct {
	shared []uint64
	added  int
}

// watch has a Change of the kind Throttled tell of each instant from now on at which a quota is used up.
func (q *quotas) watch(quota Quota) {
	if quota != 0 && !slices.Contains(q.shared, uint64(quota)) {
		q.shared[q.added%len(q.shared)] = uint64(quota)
		q.added++
	}
}

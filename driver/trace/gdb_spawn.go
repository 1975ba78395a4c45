package trace

import (
	"regexp"
	"slices"
	"time"
)

// While the child of a vfork runs in its parent's memory, no other thread of the parent may be
// stepped over a breakpoint. gdb would use the same scratch bytes for both, and gdb 13 fails an
// assertion if the vfork has cut such a step short. So from a thread's call of a spawner until the
// child has a memory of its own, the stops of other threads wait.

var (
	spawners  = []string{"vfork", "posix_spawn", "posix_spawnp"} // system and popen call the second
	isSpawner = regexp.MustCompile(`^_*(GI_+)?(libc_)?(vfork|posix_spawnp?)(@.*)?$`)
)

// spawnPatience is how long a thread may take to stop, or a spawner to make its child.
const spawnPatience = time.Second

// spawn is a vfork that is near or under way.
type spawn struct {
	by      *thread
	since   time.Time
	waiting []event
}

// mustWait keeps a stop for later, if a spawn is under way, or else looks whether it starts one.
func (s *session) mustWait(t *thread, stop event) bool {
	spawns := stop.because("breakpoint-hit") && isSpawner.MatchString(stop.Get("frame").Str("func")) && s.hasSibling(t)
	// Spawns of different processes take turns too.
	if s.spawn != nil && t != s.spawn.by && (spawns || t.inferior == s.spawn.by.inferior) {
		s.spawn.waiting = append(s.spawn.waiting, stop)
		return true
	}
	if !spawns {
		return false
	}
	if s.spawn == nil {
		s.spawn = &spawn{by: t}
	}
	s.haltSiblings(t)
	s.spawn.since = time.Now()
	return false
}

// haltSiblings stops the threads that may still be in a step. gdb stops them for a vfork anyway.
func (s *session) haltSiblings(t *thread) {
	running := func(id string) bool {
		reply, _ := s.do("-thread-info %s", id)
		listed := reply.Get("threads").Items
		return len(listed) > 0 && listed[0].Str("state") == "running"
	}
	for _, other := range s.threads {
		if other == t || other.group != t.group || !other.atBreakpoint {
			continue
		}
		for start := time.Now(); running(other.id) && time.Since(start) < spawnPatience; time.Sleep(time.Millisecond) {
			s.gdb.Send("-exec-interrupt --thread " + other.id)
		}
	}
}

func (all *inferiors) hasSibling(t *thread) bool {
	for _, other := range all.threads {
		if other != t && other.group == t.group {
			return true
		}
	}
	return false
}

// endSpawn hands on the stops that have waited, once no child runs in its parent's memory.
func (s *session) endSpawn() {
	if s.spawn != nil && !slices.ContainsFunc(s.living(), func(p *inferior) bool { return p.vforked }) {
		s.releaseWaiting()
	}
}

func (s *session) releaseWaiting() {
	for _, stop := range s.spawn.waiting {
		s.events.put(stop)
	}
	s.spawn = nil
}

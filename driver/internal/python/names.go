package python

import (
	"iter"
	"time"

	"pmprof/driver/internal/walk"
)

var noNames = map[int]string{}

// ThreadNames implements threads.NameSource, with the names that the threading module has. A thread may be renamed at any
// time, so they are read once a second while the process runs.
func (e *Extractor) ThreadNames(process *walk.Process, urgent bool) (names map[int]string) {
	p := e.interpreterIn(process)
	if p == nil {
		return noNames
	}
	if due := p.ranSinceNames && time.Since(p.namesRead) > time.Second; !due && !urgent {
		return nil
	}
	p.runThrottled(&p.naming, time.Second, func() {
		if found := p.threadNames(); len(found) > 0 { // Otherwise the process may have ended.
			names = found
		}
		p.namesRead = time.Now()
		p.ranSinceNames = false
	})
	return names
}

// threadNames gives the main thread under 0, because its object keeps the parent's id after a fork.
func (p *Process) threadNames() map[int]string {
	r := nameReader{objects: p.live.cached(), keys: map[uint64]string{}}
	if p.threading == 0 {
		modules := r.word(p.mainInterpreter() + p.interpreter.modules)
		p.threading = r.field(r.lookUp(r.items(modules), "threading"), 0)
	}
	names := map[int]string{}
	mainThread := r.lookUp(r.items(p.threading), "_main_thread")
	dummyClass := r.lookUp(r.items(p.threading), "_DummyThread")
	if mainThread == 0 { // The module is not imported yet, or the interpreter was started anew.
		p.threading = 0
	}
	for _, thread := range r.items(r.lookUp(r.items(p.threading), "_active")) {
		name := r.string(r.lookUp(r.attributes(thread), "_name"))
		id := r.smallInt(r.lookUp(r.attributes(thread), "_native_id"))
		switch {
		case name == "" || r.typeOf(thread) == dummyClass: // "Dummy-1" says less than the name that native code gave.
		case thread == mainThread:
			names[0] = name
		case id != 0:
			names[id] = name
		}
	}
	return names
}

// nameReader looks up attributes. All threads share the strings that are their keys, so each is read once.
type nameReader struct {
	objects
	keys map[uint64]string
}

// lookUp returns 0 if there is no such key.
func (r nameReader) lookUp(items iter.Seq2[uint64, uint64], wanted string) uint64 {
	for key, value := range items {
		if _, known := r.keys[key]; !known {
			r.keys[key] = r.string(key)
		}
		if r.keys[key] == wanted {
			return value
		}
	}
	return 0
}

package module

// callSearch asks for the calls of a function, or for those within it.
type callSearch struct {
	function uint64
	within   bool
}

// CallsOf implements unwind.Calls.
func (l *Lookup) CallsOf(function uint64) []uint64 { return l.calls(callSearch{function, false}) }

// CallsIn implements unwind.Calls.
func (l *Lookup) CallsIn(function uint64) []uint64 { return l.calls(callSearch{function, true}) }

// HasProbe implements unwind.Calls.
func (l *Lookup) HasProbe(function uint64) bool {
	var inFile, inProcess [4]byte
	return l.Bytes(function, inFile[:]) && l.Space.Read(function, inProcess[:]) == len(inProcess) && inFile != inProcess
}

func (l *Lookup) calls(search callSearch) (calls []uint64) {
	mapping := Find(l.Space.mappings, search.function)
	if mapping == nil || mapping.Module == nil {
		return nil
	}
	m := mapping.Module
	search.function -= mapping.Bias
	m.mu.Lock()
	found, known := m.calls[search]
	m.mu.Unlock()
	switch {
	case known:
	case l.OnlyKnown:
		l.Missed = true
		return nil
	case search.within:
		found = m.rules.CallsIn(search.function)
	default:
		found = m.rules.CallsOf(search.function)
	}
	const maxSearches = 1 << 14
	m.mu.Lock()
	m.calls.Put(search, found, maxSearches)
	m.mu.Unlock()
	for _, call := range found {
		calls = append(calls, call+mapping.Bias)
	}
	return calls
}

package stacks

// List holds one value for each distinct key, in order of appearance. It is for the tables that
// formats refer to by number. Its zero value is ready.
type List[K comparable, V any] struct {
	Values []V
	places map[K]int
}

// Index returns the place in Values of a key's value. For a new key, it first appends what create returns.
func (l *List[K, V]) Index(key K, create func() V) int {
	at, known := l.places[key]
	if !known {
		if l.places == nil {
			l.places = map[K]int{}
		}
		l.Values = append(l.Values, create())
		at = len(l.Values) - 1
		l.places[key] = at
	}
	return at
}

// Get is Index for the value itself. The pointer is good until the next call.
func (l *List[K, V]) Get(key K, create func() V) *V {
	at := l.Index(key, create)
	return &l.Values[at]
}

// Interner makes equal values the same pointer. Its zero value is ready.
type Interner[T comparable] map[T]*T

// Intern returns the one copy of a value.
func (i *Interner[T]) Intern(value T) *T {
	if known := (*i)[value]; known != nil {
		return known
	}
	if *i == nil {
		*i = Interner[T]{}
	}
	added := new(value)
	(*i)[value] = added
	return added
}

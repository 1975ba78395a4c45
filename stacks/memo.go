package stacks

// maxCached bounds each cache of a stage, and the stacks in its table. Few runs come near it. One
// that does only repeats some work, and hands on stacks that it has seen before as new pointers.
const maxCached = 1 << 20

// memo remembers the results of a function, and forgets them all when it is full. Its zero value is ready.
type memo[K comparable, V any] map[K]V

func (m *memo[K, V]) get(key K, compute func(K) V) V {
	value, known := (*m)[key]
	if !known {
		value = compute(key)
		if *m == nil || len(*m) >= maxCached {
			*m = memo[K, V]{}
		}
		(*m)[key] = value
	}
	return value
}

// renewIfFull lets go of the table's frames and stacks when there are too many. They stay valid.
func (t *Table) renewIfFull() {
	if len(t.stacks) >= maxCached {
		*t = Table{}
	}
}

package stacks

// maxCached bounds each cache of a stage, and the stacks in its table. Few runs come near it. One
// that does only repeats some work, and hands on stacks that it has seen before as new pointers.
const maxCached = 1 << 20

// Cache is a map that forgets all its entries when it is full, which bounds its memory in a run of
// days. Read it like any map, but add to it only with Put or Load. Its zero value is ready.
type Cache[K comparable, V any] map[K]V

// Put stores a value. If the cache already holds limit entries, it forgets those first.
func (c *Cache[K, V]) Put(key K, value V, limit int) {
	if *c == nil || len(*c) >= limit {
		*c = Cache[K, V]{}
	}
	(*c)[key] = value
}

// Load returns the value for a key. It computes and stores the value if the cache lacks it.
func (c *Cache[K, V]) Load(key K, compute func(K) V, limit int) V {
	value, known := (*c)[key]
	if !known {
		value = compute(key)
		c.Put(key, value, limit)
	}
	return value
}

// ForgetIfFull empties the table once it holds limit stacks. Those that it has handed out stay valid.
func (t *Table) ForgetIfFull(limit int) {
	if t.Len() >= limit {
		*t = Table{}
	}
}

package readplan

// A read from outside the kernel costs far more than the bytes that it copies, and a plan can make hundreds. But they
// fall on a few pages, and mostly on the same ones as for the thread's last copy. So those pages are fetched at once.

const (
	// pageSize is the smallest page of any machine.
	pageSize = 4096
	// maxPages is how many are held at a time.
	maxPages = 32
)

// PageSource is a Source that can copy scattered pages at the cost of one read.
type PageSource interface {
	// ReadPages copies the 4 KiB at each address, one after the other. It returns a bit for each page that it got.
	ReadPages(addresses []uint64, into []byte) (copied uint32)
}

// pageList is the addresses of some pages.
type pageList struct {
	addresses [maxPages]uint64
	count     int
}

// pageCache holds the pages that one run of a plan has read.
type pageCache struct {
	held    pageList
	lengths [maxPages]int
	data    [maxPages * pageSize]byte
	// replaced is the last page that had to make room.
	replaced int

	// history has the pages that the last run for a thread has used, and used is that of the present run. Threads are
	// told apart by their stacks. Two that share an entry only cost each other time.
	history [61]pageList
	used    *pageList
	isUsed  [maxPages]bool
}

// begin forgets all pages, and fetches those that the thread with a stack pointer is likely to need.
func (c *pageCache) begin(source Source, sp uint64) {
	const stackShift = 18
	c.used = &c.history[sp>>stackShift%uint64(len(c.history))]
	c.held = pageList{}
	c.isUsed = [maxPages]bool{}
	if pages, ok := source.(PageSource); ok && c.used.count > 1 {
		c.held = *c.used
		copied := pages.ReadPages(c.held.addresses[:c.held.count], c.data[:])
		for i := range c.held.count {
			c.lengths[i] = pageSize
			if copied&(1<<i) == 0 {
				c.held.addresses[i] = 1 // No page starts there.
			}
		}
	}
	c.used.count = 0
}

// read returns how many bytes it copied. It stops at the first page that is missing.
func (c *pageCache) read(source Source, address uint64, into []byte) (length int) {
	for length < len(into) {
		at := address + uint64(length)
		page, offset := c.page(source, at&^(pageSize-1)), int(at%pageSize)
		if offset >= len(page) {
			break
		}
		length += copy(into[length:], page[offset:])
	}
	return length
}

func (c *pageCache) page(source Source, address uint64) []byte {
	i := 0
	for i < c.held.count && c.held.addresses[i] != address {
		i++
	}
	if i == c.held.count {
		i = c.makeRoom()
		c.held.addresses[i] = address
		c.lengths[i] = source.Read(address, c.data[i*pageSize:][:pageSize])
		c.isUsed[i] = false
	}
	if !c.isUsed[i] && c.used.count < maxPages {
		c.isUsed[i] = true
		c.used.addresses[c.used.count] = address
		c.used.count++
	}
	return c.data[i*pageSize:][:c.lengths[i]]
}

// makeRoom returns the index for a new page.
func (c *pageCache) makeRoom() int {
	if c.held.count < maxPages {
		c.held.count++
		return c.held.count - 1
	}
	c.replaced = (c.replaced + 1) % maxPages
	return c.replaced
}

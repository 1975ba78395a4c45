package module

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/proc"
)

// The modules of code that no file backs.
const (
	vdso    = "[vdso]"
	jit     = "[jit]"
	uprobes = "[uprobes]"
)

const (
	// graceTime is how long a module is kept after its last use, for the copies that are still to be walked.
	graceTime = time.Second
	// A file that a new process may map again is kept for spareLife, and at most maxSpare of them are.
	spareLife = time.Minute
	maxSpare  = 64
)

// Cache holds the modules of all processes, each once. Any goroutine may use it and them, but each
// Space belongs to one.
type Cache struct {
	// Note, unless it is nil, is told why a module could not be opened. Set it before the first use.
	Note func(format string, args ...any)

	// maxUnneeded is how many modules are opened before a stack needs them, which leaves descriptors for others.
	maxUnneeded int
	// opening is held while a module is opened. hung holds the devices whose file systems do not answer.
	opening sync.Mutex
	hung    sync.Map
	roots   roots

	// mu guards the rest, and is never held while a file is read.
	mu      sync.Mutex
	modules map[fileKey]*Module
	uses    map[*Module]*use
	swept   time.Time
}

type fileKey struct {
	device, path string
	inode        uint64
}

// use counts the spaces that need an open module.
type use struct {
	key fileKey
	// count is the number of holds on the module, and ended is when the last was released.
	count int
	ended time.Time
}

// NewCache returns an empty cache.
func NewCache() *Cache {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return &Cache{maxUnneeded: int(min(limit.Cur/4, 1<<20)), modules: map[fileKey]*Module{}, uses: map[*Module]*use{}}
}

// OpenOnDemand leaves every module closed until a stack reaches it, for a run over many processes that are mostly idle.
// Otherwise modules are opened as soon as they are mapped, while the process is still there and its files have not been
// replaced. Call it before the first use.
func (c *Cache) OpenOnDemand() { c.maxUnneeded = 0 }

// TakeUnused returns the modules that no space has needed for a while, and forgets them. Whoever
// names the stacks closes each, after the stacks that were walked before this call.
func (c *Cache) TakeUnused() (unused []*Module) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if now.Sub(c.swept) < graceTime/4 {
		return nil
	}
	c.swept = now
	var spare []*Module
	for m, use := range c.uses {
		switch idle := now.Sub(use.ended); {
		case use.count > 0 || idle < graceTime:
		case idle < spareLife && m.worthKeeping():
			spare = append(spare, m)
		default:
			unused = append(unused, m)
		}
	}
	if len(spare) > maxSpare {
		slices.SortFunc(spare, func(a, b *Module) int { return c.uses[b].ended.Compare(c.uses[a].ended) })
		unused = append(unused, spare[maxSpare:]...)
	}
	for _, m := range unused {
		if key := c.uses[m].key; c.modules[key] == m {
			delete(c.modules, key)
		}
		delete(c.uses, m)
	}
	return unused
}

// worthKeeping says that the module takes no disk space that would otherwise be free, and holds no
// container's file system. Unlike fstat, reading the link asks nothing of the file system, which may hang.
func (m *Module) worthKeeping() bool {
	target, err := os.Readlink(m.OpenPath())
	return err == nil && !strings.HasSuffix(target, " (deleted)") && m.Root == ""
}

// Close closes all modules.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for m := range c.uses {
		m.Close()
	}
}

// module returns the module of a mapping of code with a hold on it, or nil if it is none. first is the
// mapping of the start of the same file, if there is one. needed says that a stack has reached the code.
func (c *Cache) module(tid int, code proc.Mapping, first *proc.Mapping, needed bool) (*Module, error) {
	c.opening.Lock()
	defer c.opening.Unlock()
	key := fileKey{code.Device, code.Path, code.Inode}
	if code.Path == vdso { // there is one for each word size
		key.inode = min(code.Start>>32, 1)
	}
	m, crowded := c.find(key)
	// An inode's number can pass to another file, unless we hold the file open.
	if m != nil && m.Rebuilt && differs(tid, m.File, first) {
		c.changeHolds(nil, []*Module{m})
	} else if m != nil {
		return m, nil
	}
	if crowded && !needed {
		return nil, errPostponed
	}
	file, err := c.openInTime(tid, code, first)
	if file == nil {
		return nil, err
	}
	m = c.add(key, file)
	m.Root, m.releaseRoot = c.roots.hold(tid)
	return m, nil
}

// find returns the open module of a file with a hold on it, or nil, and says whether very many are open.
func (c *Cache) find(key fileKey) (m *Module, crowded bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m = c.modules[key]
	if m != nil {
		c.uses[m].count++
	}
	return m, len(c.uses) >= c.maxUnneeded
}

// add takes over a file, and returns its module with one hold on it.
func (c *Cache) add(key fileKey, file *elffile.File) *Module {
	m := New(file)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.modules[key] = m
	c.uses[m] = &use{key: key, count: 1}
	return m
}

// changeHolds takes and releases holds. A space that was closed may come back with modules that are gone.
func (c *Cache) changeHolds(taken, released []*Module) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range taken {
		if use := c.uses[m]; use != nil {
			use.count++
		}
	}
	now := time.Now()
	for _, m := range released {
		if use := c.uses[m]; use != nil {
			use.count--
			use.ended = now
		}
	}
}

func (c *Cache) note(format string, args ...any) {
	if c.Note != nil {
		c.Note(format, args...)
	}
}

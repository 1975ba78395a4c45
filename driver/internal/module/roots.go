package module

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/proc"
)

// roots holds the root folders of containers open, for as long as one of their modules is. The zero
// value is ready.
type roots struct {
	mu   sync.Mutex
	open map[rootKey]*root
}

// rootKey tells root folders apart: one folder can have other mounts below it in another namespace.
type rootKey struct {
	device, inode uint64
	namespace     string
}

type root struct {
	folder *os.File
	holds  int
}

// hold returns a path to a process's root folder that lasts until release is called. It returns
// neither if the folder is ours.
func (r *roots) hold(tid int) (path string, release func()) {
	key, err := rootOf(tid)
	ours, _ := rootOf(os.Getpid())
	if err != nil || key == ours {
		return "", nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open[key] == nil {
		folder, err := os.Open(proc.Path(tid, "root"))
		if err != nil {
			return "", nil
		}
		if r.open == nil {
			r.open = map[rootKey]*root{}
		}
		r.open[key] = &root{folder: folder}
	}
	r.open[key].holds++
	return elffile.OpenPath(r.open[key].folder), sync.OnceFunc(func() { r.release(key) })
}

func (r *roots) release(key rootKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	held := r.open[key]
	held.holds--
	if held.holds == 0 {
		_ = held.folder.Close()
		delete(r.open, key)
	}
}

func rootOf(id int) (rootKey, error) {
	var stat unix.Stat_t
	namespace, err := os.Readlink(proc.Path(id, "ns/mnt"))
	err = errors.Join(err, unix.Stat(proc.Path(id, "root"), &stat))
	return rootKey{stat.Dev, stat.Ino, namespace}, err
}

package module

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

// The modules of code that no file backs.
const (
	vdso = "[vdso]"
	jit  = "[jit]"
)

// Library holds the modules of all processes, each once. Any goroutine may use it and them, but each
// Space belongs to one.
type Library struct {
	mu      sync.Mutex
	modules map[fileKey]*Module
	roots   map[rootKey]string
	files   []*os.File
}

type fileKey struct {
	device, path string
	inode        uint64
}

// rootKey tells root folders apart: one folder can have other mounts below it in another namespace.
type rootKey struct {
	device, inode uint64
	namespace     string
}

// NewLibrary returns an empty library.
func NewLibrary() *Library {
	return &Library{modules: map[fileKey]*Module{}, roots: map[rootKey]string{}}
}

// TakeUnused returns the modules that no space has needed for a while, and forgets them. Whoever
// names the stacks closes each, after the stacks that were walked before this call.
func (l *Library) TakeUnused() []*Module { return nil }

// Close closes all files.
func (l *Library) Close() {
	for _, file := range l.files {
		_ = file.Close()
	}
}

// module returns the module of a mapping of code, or nil if it is none. first is the mapping of the
// start of the same file, if there is one.
func (l *Library) module(tid int, code proc.Mapping, first *proc.Mapping) *Module {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := fileKey{code.Device, code.Path, code.Inode}
	if code.Path == vdso { // there is one for each word size
		key.inode = min(code.Start>>32, 1)
	}
	// An inode's number can pass to another file, unless we hold the file open.
	if m := l.modules[key]; m != nil && (!m.rebuilt || !differs(tid, m, first)) {
		return m
	}
	m := openMapped(tid, code, first)
	if m == nil && first != nil {
		m = rebuild(tid, code.Path, first.Start)
	}
	if m != nil {
		m.Root = l.root(tid)
		l.modules[key], l.files = m, append(l.files, m.file)
	}
	return m
}

// differs is true if the start of a mapping can be read, and is not the module's header.
func differs(tid int, m *Module, first *proc.Mapping) bool {
	header := make([]byte, len(m.Header))
	return first != nil && proc.ReadMemory(tid, first.Start, header) == len(header) && !bytes.Equal(header, m.Header)
}

// openMapped opens the very file that is mapped, never one that has taken its name since.
func openMapped(tid int, code proc.Mapping, first *proc.Mapping) *Module {
	if code.Path == vdso {
		image := make([]byte, code.End-code.Start)
		return inMemory(vdso, image[:proc.ReadMemory(tid, code.Start, image)])
	}
	for _, path := range []string{
		proc.Path(tid, fmt.Sprintf("map_files/%x-%x", code.Start, code.End)), // takes CAP_SYS_ADMIN
		proc.Path(tid, "exe"),
		proc.Path(tid, "root"+code.Path),
		code.Path, // maps shows the paths of a process in a chroot as we see them
	} {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Ino != code.Inode {
			continue
		}
		file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		if m, err := newModule(code.Path, file); err == nil {
			// On overlayfs and btrfs, maps names another device than stat does.
			if fmt.Sprintf("%02x:%02x", unix.Major(stat.Dev), unix.Minor(stat.Dev)) == code.Device || !differs(tid, m, first) {
				return m
			}
			_ = file.Close()
		}
	}
	return nil
}

// inMemory makes a module of an ELF image, or returns nil.
func inMemory(path string, image []byte) *Module {
	fd, err := unix.MemfdCreate("module", unix.MFD_CLOEXEC)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), path)
	if _, err := file.Write(image); err != nil {
		_ = file.Close()
		return nil
	}
	m, _ := newModule(path, file)
	return m
}

// root returns a lasting path to a process's root folder, or "" if it is ours.
func (l *Library) root(tid int) string {
	key, err := rootOf(tid)
	if ours, _ := rootOf(os.Getpid()); err != nil || key == ours {
		return ""
	}
	if _, known := l.roots[key]; !known {
		folder, err := os.Open(proc.Path(tid, "root"))
		if err != nil {
			return ""
		}
		l.roots[key], l.files = FilePath(folder), append(l.files, folder)
	}
	return l.roots[key]
}

func rootOf(id int) (rootKey, error) {
	var stat unix.Stat_t
	namespace, err := os.Readlink(proc.Path(id, "ns/mnt"))
	err = errors.Join(err, unix.Stat(proc.Path(id, "root"), &stat))
	return rootKey{stat.Dev, stat.Ino, namespace}, err
}

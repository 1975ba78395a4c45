package module

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

// openPatience is how long a file system may take to open a module before it is taken to hang.
const openPatience = 3 * time.Second

// errPostponed says that a module was not opened now, but may be when a stack needs it.
var errPostponed = errors.New("the module is not open yet")

// openInTime is openOrRebuild for a file system that may hang. Nothing can interrupt a call that waits
// for one, so the call is left behind, and the device is left alone until it returns. l.opening must be held.
func (l *Cache) openInTime(tid int, code proc.Mapping, first *proc.Mapping) (*Module, error) {
	if _, hangs := l.hung.Load(code.Device); hangs {
		return nil, errPostponed
	}
	type result struct {
		module *Module
		err    error
	}
	opened := make(chan result, 1)
	go func() {
		m, err := openOrRebuild(tid, code, first)
		opened <- result{m, err}
	}()
	select {
	case r := <-opened:
		return r.module, r.err
	case <-time.After(openPatience):
	}
	l.note("%s did not open within %v; while its file system hangs, stacks end at the libraries on it", code.Path, openPatience)
	l.hung.Store(code.Device, true)
	go func() {
		if late := <-opened; late.module != nil {
			late.module.Close()
		}
		l.hung.Delete(code.Device)
	}()
	return nil, errPostponed
}

// openOrRebuild returns no module and no error for a mapping that is not of an ELF file that can be had.
func openOrRebuild(tid int, code proc.Mapping, first *proc.Mapping) (*Module, error) {
	m, err := openMapped(tid, code, first)
	switch {
	case m != nil:
		m = m.withSections()
	case err == nil && first != nil:
		m = rebuildFromProcess(tid, code.Path, first.Start)
	}
	return m, err
}

// differs is true if the start of a mapping can be read, and is not the module's header.
func differs(tid int, m *Module, first *proc.Mapping) bool {
	header := make([]byte, len(m.Header))
	return first != nil && proc.ReadMemory(tid, first.Start, header) == len(header) && !bytes.Equal(header, m.Header)
}

// openMapped opens the very file that is mapped, never one that has taken its name since. Its only error
// is a lack of descriptors.
func openMapped(tid int, code proc.Mapping, first *proc.Mapping) (*Module, error) {
	if code.Path == vdso {
		image := make([]byte, code.End-code.Start)
		return inMemory(vdso, image[:proc.ReadMemory(tid, code.Start, image)]), nil
	}
	for _, path := range []string{
		proc.Path(tid, fmt.Sprintf("map_files/%x-%x", code.Start, code.End)), // takes CAP_SYS_ADMIN
		proc.Path(tid, "exe"),
		proc.Path(tid, "root"+code.Path),
		code.Path, // maps shows the paths of a process in a chroot as we see them
	} {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Ino != code.Inode && !onOverlay(path) {
			continue
		}
		file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
			return nil, errors.Unwrap(err)
		} else if err != nil {
			continue
		}
		m, err := newModule(code.Path, file)
		if err != nil {
			continue
		}
		// On overlayfs and btrfs, maps names another device than stat does.
		sameDevice := fmt.Sprintf("%02x:%02x", unix.Major(stat.Dev), unix.Minor(stat.Dev)) == code.Device
		if stat.Ino == code.Inode && (sameDevice || !differs(tid, m, first)) || mapsAs(file, code) {
			return m, nil
		}
		m.Close()
	}
	return nil, nil
}

func onOverlay(path string) bool {
	var system unix.Statfs_t
	return unix.Statfs(path, &system) == nil && system.Type == unix.OVERLAYFS_SUPER_MAGIC
}

// mapsAs says whether our own maps show a file with the device and inode of a mapping. Before Linux 6.8, maps
// has those of the layer that holds a file of overlayfs, and stat those of the layer that it was copied up from.
func mapsAs(file *os.File, code proc.Mapping) bool {
	page, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(page) }()
	ours, _ := proc.ReadMaps(os.Getpid())
	return slices.ContainsFunc(ours, func(m proc.Mapping) bool {
		return m.Start == uint64(uintptr(unsafe.Pointer(&page[0]))) && m.Device == code.Device && m.Inode == code.Inode
	})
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

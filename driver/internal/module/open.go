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

	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/proc"
)

// openPatience is how long a file system may take to open a module before it is taken to hang.
const openPatience = 3 * time.Second

// errPostponed says that a module was not opened now, but may be when a stack needs it.
var errPostponed = errors.New("the module is not open yet")

// openInTime is openOrRebuild for a file system that may hang. Nothing can interrupt a call that waits
// for one, so the call is left behind, and the device is left alone until it returns. c.opening must be held.
func (c *Cache) openInTime(tid int, code proc.Mapping, first *proc.Mapping) (*elffile.File, error) {
	if _, hangs := c.hung.Load(code.Device); hangs {
		return nil, errPostponed
	}
	type result struct {
		file *elffile.File
		err  error
	}
	opened := make(chan result, 1)
	go func() {
		f, err := openOrRebuild(tid, code, first)
		opened <- result{f, err}
	}()
	select {
	case r := <-opened:
		return r.file, r.err
	case <-time.After(openPatience):
	}
	c.note("%s did not open within %v; while its file system hangs, stacks end at the libraries on it", code.Path, openPatience)
	c.hung.Store(code.Device, true)
	go func() {
		if late := <-opened; late.file != nil {
			late.file.Close()
		}
		c.hung.Delete(code.Device)
	}()
	return nil, errPostponed
}

// openOrRebuild returns no file and no error for a mapping that is not of an ELF file that can be had.
func openOrRebuild(tid int, code proc.Mapping, first *proc.Mapping) (*elffile.File, error) {
	f, err := openMapped(tid, code, first)
	switch {
	case f != nil:
		f = f.WithSections()
	case err == nil && first != nil:
		// Only root can open a deleted library.
		f = elffile.Rebuild(code.Path, first.Start, func(address uint64, into []byte) bool {
			return proc.ReadMemory(tid, address, into) == len(into)
		})
	}
	return f, err
}

// differs is true if the start of a mapping can be read, and is not the file's header.
func differs(tid int, f *elffile.File, first *proc.Mapping) bool {
	header := make([]byte, len(f.Header))
	return first != nil && proc.ReadMemory(tid, first.Start, header) == len(header) && !bytes.Equal(header, f.Header)
}

// openMapped opens the very file that is mapped, never one that has taken its name since. Its only error
// is a lack of descriptors.
func openMapped(tid int, code proc.Mapping, first *proc.Mapping) (*elffile.File, error) {
	if code.Path == vdso {
		image := make([]byte, code.End-code.Start)
		return elffile.InMemory(vdso, image[:proc.ReadMemory(tid, code.Start, image)]), nil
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
		f, err := elffile.New(code.Path, file)
		if err != nil {
			continue
		}
		// On overlayfs and btrfs, maps names another device than stat does.
		sameDevice := fmt.Sprintf("%02x:%02x", unix.Major(stat.Dev), unix.Minor(stat.Dev)) == code.Device
		if stat.Ino == code.Inode && (sameDevice || !differs(tid, f, first)) || mapsAs(file, code) {
			return f, nil
		}
		f.Close()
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

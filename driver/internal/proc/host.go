package proc

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These checks try what a host may lack on pmprof's own process, so that no target is the first to find out.

// CheckSyscallFile says whether the kernel tells where a thread sleeps.
func CheckSyscallFile() error { return checkOwnFile("syscall", "CONFIG_HAVE_ARCH_TRACEHOOK") }

// CheckChildrenFile says whether the kernel lists a thread's children.
func CheckChildrenFile() error { return checkOwnFile("children", "CONFIG_PROC_CHILDREN") }

// CheckMemoryAccess says whether a Memory can work.
func CheckMemoryAccess() error {
	if err := checkOwnFile("pagemap", "CONFIG_PROC_PAGE_MONITOR"); err != nil {
		return err
	}
	probe := new([2]byte)
	defer runtime.KeepAlive(probe)
	local := []unix.Iovec{{Base: &probe[0], Len: 1}}
	remote := []unix.RemoteIovec{{Base: uintptr(unsafe.Pointer(&probe[1])), Len: 1}}
	if _, err := unix.ProcessVMReadv(os.Getpid(), local, remote, 0); err != nil {
		return fmt.Errorf("process_vm_readv fails here (%w); allow it in pmprof's sandbox, or use a kernel with CONFIG_CROSS_MEMORY_ATTACH", err)
	}
	return nil
}

func checkOwnFile(name, option string) error {
	self := os.Getpid()
	if _, err := os.Stat(Path(self, "task/"+strconv.Itoa(self)+"/"+name)); err != nil {
		return fmt.Errorf("this host has no /proc/PID/task/TID/%s; use a Linux kernel with %s", name, option)
	}
	return nil
}

package bpf

import (
	"errors"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// Iterator is the descriptor of a link that stands for one thread, or for those of one process.
// cilium/ebpf can make only one for all threads of the host.
type Iterator int

// ProcessIterator returns an iterator over the threads of the process that has the pid at the time of each use.
func (p *Probes) ProcessIterator(pid int) (Iterator, error) { return p.newIterator(0, pid) }

// ThreadIterator returns an iterator over one thread.
func (p *Probes) ThreadIterator(tid int) (Iterator, error) { return p.newIterator(tid, 0) }

func (p *Probes) newIterator(tid, pid int) (Iterator, error) {
	target := &[3]uint32{uint32(tid), uint32(pid)} // This is a bpf_iter_link_info.
	defer runtime.KeepAlive(target)
	request := struct {
		program, _, attachType, _ uint32
		target                    unsafe.Pointer
		targetSize, _             uint32
	}{
		program: uint32(p.iterate.FD()), attachType: uint32(ebpf.AttachTraceIter),
		target: unsafe.Pointer(target), targetSize: uint32(unsafe.Sizeof(*target)),
	}
	fd, err := rawCall(unix.SYS_BPF, unix.BPF_LINK_CREATE, unsafe.Pointer(&request), unsafe.Sizeof(request))
	return Iterator(fd), err
}

// Close frees the iterator.
func (i Iterator) Close() { _ = unix.Close(int(i)) }

// Iterate calls each for the iterator's threads. It can miss some if another one exits meanwhile. The
// task is valid only during the call.
func (p *Probes) Iterate(i Iterator, each func(*Task)) error {
	request := [2]uint32{uint32(i)}
	fd, err := rawCall(unix.SYS_BPF, unix.BPF_ITER_CREATE, unsafe.Pointer(&request), unsafe.Sizeof(request))
	if err != nil {
		return err
	}
	defer unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) //nolint:errcheck // Nothing was written.
	// Each read gives whole records, because the buffer is larger than the kernel's own.
	for {
		n, err := rawCall(unix.SYS_READ, uintptr(fd), unsafe.Pointer(&p.buffer[0]), uintptr(len(p.buffer)))
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			continue
		}
		if n == 0 || err != nil {
			return err
		}
		for data := p.buffer[:n]; len(data) > 0; {
			size, whole := parseTask(data, &p.task)
			if !whole {
				return errors.New("the BPF iterator gave a part of a record")
			}
			each(&p.task)
			data = data[size:]
		}
	}
}

// rawCall makes a system call that does not block. It bypasses Go's scheduler, which would wake a second thread.
func rawCall(number, first uintptr, data unsafe.Pointer, size uintptr) (int, error) {
	result, _, errno := unix.RawSyscall(number, first, uintptr(data), size)
	if errno != 0 {
		return -1, errno
	}
	return int(result), nil
}

// WatchWakeups has the kernel note which of the members' threads are woken, for TakeWakeups. That adds
// a little to every wakeup on the host, so it is only for more threads than a round can look at.
func (p *Probes) WatchWakeups() error {
	program, err := p.loadProgram(p.wakeupProgram())
	if err != nil {
		return explain("load the BPF program for wakeups", err)
	}
	attached, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: "sched_wakeup", Program: program})
	if err != nil {
		return explain("attach to sched_wakeup", err)
	}
	p.onClose(func() { _ = attached.Close() })
	return nil
}

// WakeSlot returns the number under which a thread's wakeups are noted. Other threads may share it.
func WakeSlot(hostTID uint32) uint16 { return uint16(hostTID % wakeSlots) }

// TakeWakeups calls each for the slots in which a thread was woken since the last call.
func (p *Probes) TakeWakeups(each func(slot uint16)) {
	words := (*[wakeSlots / 8]uint64)(unsafe.Pointer(&p.shared.woken))
	for i := range words {
		if words[i] == 0 {
			continue
		}
		flags := atomic.SwapUint64(&words[i], 0)
		for slot := 8 * i; flags != 0; slot++ {
			if flags&0xff != 0 {
				each(uint16(slot))
			}
			flags >>= 8
		}
	}
}

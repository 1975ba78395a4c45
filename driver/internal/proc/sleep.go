package proc

// Sleep is one sleep of a thread: where it was, and what is known of its end.
type Sleep struct {
	Syscall
	// Runs was read before the Syscall. It is needed only for a sleep that has not ended.
	Runs Runs
	// Lasts takes the place of Runs for an engine that can tell by itself whether the thread has run.
	Lasts func() bool
	// Ended says that the thread has been woken, so nothing that is read from now on tells of this sleep. An engine
	// that takes rounds in batches sets it before the first round of a batch, also on a sleep of an earlier batch.
	Ended bool
	// Noted is what the kernel noted as the thread resumed, or nil.
	Noted *Noted
}

// NotedBefore and NotedAfter are how many bytes are noted before the address in the first argument, and from it on.
const (
	NotedBefore = 64
	NotedAfter  = 48
)

// Noted is what the kernel notes of a system call as its thread resumes, before the call returns. What the call
// does not need, and what could not be read, is zero.
type Noted struct {
	// Memory lies around the address in the first argument. Either side may be unreadable while the other is not.
	Memory [NotedBefore + NotedAfter]byte
	// File is the file behind the call's descriptor.
	File File
	// Path is the text of the call's path argument. For a call with a descriptor, it is the name of the file's
	// directory entry: "wal.log" or "[eventfd]". That may be cut short.
	Path string
	// TimedOut says that a timer or a signal ended the sleep, and not a thread that called futex.
	TimedOut bool
}

// File identifies an open file.
type File struct {
	// Device is the kernel's own number of the file system, s_dev: the major number, then 20 bits of the minor one.
	Device uint32
	// Mode is the inode's i_mode, which holds its type.
	Mode  uint32
	Inode uint64
}

// StillIn says that a thread has not run since it was found asleep, so that what was read of it since is whole.
func (t *Thread) StillIn(sleep *Sleep) bool {
	if sleep.Ended {
		return false
	}
	if sleep.Lasts != nil {
		return sleep.Lasts()
	}
	if sleep.Runs.Times == 0 { // Without schedstat, all that can be checked is that it is at the same call.
		again, _ := t.Syscall()
		return again != nil && *again == sleep.Syscall
	}
	again, err := t.Runs()
	return err == nil && again.Same(sleep.Runs)
}

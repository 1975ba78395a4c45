package waits

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// OfCore returns the waits of a core file's threads, by their ids. A core file has no descriptors, so only
// futexes get an object and an owner. It is of one moment, so a cycle needs no second look.
func OfCore(file io.ReaderAt, space *module.Space) map[int]*stacks.Wait {
	calls := interruptedCalls(file)
	waits := map[int]*stacks.Wait{}
	// waitedFor holds the owners of the waits that have no timeout.
	waitedFor := map[int]int{}
	var names futexNames
	for tid, call := range calls {
		if call == nil {
			continue
		}
		wait := new(plainWait(call.Call))
		waits[tid] = wait
		if wait.Call != "futex" {
			continue
		}
		var w window
		space.Read(call.Args[0]-proc.NotedBefore, w[:])
		f := names.describe(wait, call, &w, space.Mappings())
		if f.owner == nil || f.shared && module.FindModule(space.Mappings(), f.address) == nil { // Outside a module's data, another process could hold it.
			continue
		}
		id := int(f.owner(&w))
		if _, lives := calls[id]; lives {
			wait.Owner = id
		}
		if !f.timed {
			waitedFor[tid] = wait.Owner
		}
	}
	for tid, next := range waitedFor {
		for steps := 0; next != tid && next != 0 && steps < len(waitedFor); steps++ {
			next = waitedFor[next]
		}
		waits[tid].Deadlocked = next == tid
	}
	return waits
}

// interruptedCalls returns every thread of a core file, with the system call in which it slept, or nil.
func interruptedCalls(file io.ReaderAt) map[int]*proc.Syscall {
	const maxNotes = 1 << 30
	core, err := elf.NewFile(file)
	if err != nil || core.Machine != arch.Host.ELF {
		return nil
	}
	calls := map[int]*proc.Syscall{}
	for _, segment := range core.Progs {
		if segment.Type != elf.PT_NOTE {
			continue
		}
		notes := io.LimitReader(segment.Open(), maxNotes)
		var header struct{ NameSize, Size, Type uint32 }
		for binary.Read(notes, core.ByteOrder, &header) == nil {
			var content bytes.Buffer
			_, _ = io.CopyN(io.Discard, notes, padded(header.NameSize))
			_, _ = io.CopyN(&content, notes, padded(header.Size))
			if tid, call := parseThreadStatus(content.Bytes()); header.Type == uint32(elf.NT_PRSTATUS) && tid != 0 {
				calls[tid] = call
			}
		}
	}
	return calls
}

func padded(size uint32) int64 { return (int64(size) + 3) &^ 3 }

// parseThreadStatus reads a struct elf_prstatus. On arm64 that lacks the call's number and first argument.
func parseThreadStatus(note []byte) (tid int, call *proc.Syscall) {
	const idAt, registersAt = 32, 112
	var context arch.Context
	if len(note) < registersAt+binary.Size(context) {
		return 0, nil
	}
	tid = int(binary.NativeEndian.Uint32(note[idAt:]))
	_, _ = binary.Decode(note[registersAt:], binary.NativeEndian, &context)
	if !arch.Host.Interrupted(&context) {
		return tid, nil
	}
	registers := context.Registers()
	call = &proc.Syscall{SP: registers.SP(), PC: registers.PC()}
	call.Call, call.Args = arch.Host.SystemCall(&context)
	return tid, call
}

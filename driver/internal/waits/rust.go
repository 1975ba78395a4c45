package waits

import (
	"bytes"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/module"
)

// Stack is what an engine has read of a sleeper's stack.
type Stack interface {
	// Caller returns the site that called the innermost function, or nil.
	Caller() *module.Site
}

// isRustMutex recognises the Mutex of Rust's std in a program without symbols. Its waiter calls libc's syscall, and
// expects the value 2: locked, with waiters. A Condvar's waiter makes the same call, and expects a counter that may
// be 2 as well. But only the mutex has that value as a constant in the code before the call.
func (s *Sleep) isRustMutex() bool {
	const lockedWithWaiters = 2
	if s.stack == nil || uint32(s.at.Args[1]) != futexWaitBitset|futexPrivate || uint32(s.at.Args[2]) != lockedWithWaiters {
		return false
	}
	site := s.stack.Caller()
	return site != nil && site.Module != nil && s.process.names.passesTwo.Load(site, passesTwo, maxCached)
}

func passesTwo(call *module.Site) bool {
	var code [24]byte // Only the instructions for the last few arguments come between.
	instruction := arch.Host.ExpectsTwo
	return instruction != nil && call.Module.Read(call.Address-uint64(len(code)), code[:]) && bytes.Contains(code[:], instruction)
}

package module

import (
	"bytes"

	"pmprof/driver/internal/unwind"
)

// These are pieces of x86-64 code at which a stack begins, though no CFI says so.
var (
	// Boost.Context's trampoline ends with "push %rbp; jmp *%rbx". That makes a fiber's first function return
	// to what follows, "xor %rdi, %rdi" and a call of _exit.
	fiberRoot = []byte{0x55, 0xff, 0xe3, 0x48, 0x31, 0xff}
	// glibc's clone and clone3 have "syscall; test %rax, %rax; jl ...; jz ...; ret" outside their CFI, since
	// a new thread runs that too.
	cloneCall = []byte{0x0f, 0x05, 0x48, 0x85, 0xc0, 0x7c}
)

// inspectStart marks a site at which a fiber or a thread begins.
func (m *Module) inspectStart(s *Site, pc unwind.PC) {
	if !m.IsAMD64() {
		return
	}
	has := func(before uint64, signature []byte) bool {
		code := make([]byte, len(signature))
		return m.Read(pc.Address-before, code) && bytes.Equal(code, signature)
	}
	if pc.Return {
		s.Root = s.Root || has(3, fiberRoot)
	} else if s.Row == nil {
		s.Cloning = has(2, cloneCall) || has(5, cloneCall) || has(7, cloneCall)
	}
}

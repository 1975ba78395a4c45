package arch

import "debug/elf"

// ExpectsTwo returns the instruction that passes the constant 2 as the fourth argument of a call, or nil. In
// syscall(SYS_futex, address, operation, 2, ...), that is the value which the futex is expected to have.
func (m *Machine) ExpectsTwo() []byte {
	switch m.ELF {
	case elf.EM_X86_64:
		return []byte{0xb9, 2, 0, 0, 0} // mov $2, %ecx
	case elf.EM_AARCH64:
		return []byte{0x43, 0, 0x80, 0x52} // mov w3, #2
	}
	return nil
}

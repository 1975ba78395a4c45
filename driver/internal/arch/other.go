//go:build !amd64 && !arm64

package arch

import "runtime"

// Columns is the number of registers that a walk tracks. Here CFI serves only to find the roots of stacks.
const Columns = 33

const contextWords = 1

// Host is a machine that only the gdb engine serves.
var Host = Machine{Name: runtime.GOARCH, FP: NoRegister, Link: NoRegister}

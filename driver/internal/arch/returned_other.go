//go:build !amd64 && !arm64

package arch

// ReturnedCall finds no call on a machine that only the gdb engine serves.
func ReturnedCall(*Context, func(address uint64, into []byte) int) (call Call, ok bool) {
	return call, false
}

package arch

// ReturnedCall returns the system call from which a thread that ptrace has stopped is just returning, if any.
func ReturnedCall(c *Context, _ func(address uint64, into []byte) int) (call Call, ok bool) {
	call.Number, call.Args = systemCall(c)
	call.Result = int64(c[resultWord])
	return call, call.Number >= 0
}

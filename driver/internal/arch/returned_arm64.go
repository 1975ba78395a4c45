package arch

// ReturnedCall returns the system call from which a thread that ptrace has stopped is just returning, if any.
// The kernel hides that from a tracer, so it goes by the instruction before the pc. The result has replaced
// the first argument, which is given as UnknownArgument.
func ReturnedCall(c *Context, read func(address uint64, into []byte) int) (call Call, ok bool) {
	const numberWord, pcWord = 8, 32
	var before [4]byte
	read(c[pcWord]-4, before[:])
	call = Call{Number: int64(c[numberWord]), Args: [6]uint64(c[:6]), Result: int64(c[0])}
	call.Args[0] = UnknownArgument
	return call, before == [4]byte{0x01, 0x00, 0x00, 0xd4} // svc #0
}

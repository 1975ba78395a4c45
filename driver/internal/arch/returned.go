package arch

// Call is a system call that has its result.
type Call struct {
	Number int64
	Args   [6]uint64
	Result int64
}

// UnknownArgument stands for an argument whose register was overwritten.
const UnknownArgument = ^uint64(0)

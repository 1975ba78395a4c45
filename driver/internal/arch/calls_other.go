//go:build !amd64

package arch

// OwnCalls names the system calls in which threads sleep that not every machine has.
var OwnCalls map[int64]string

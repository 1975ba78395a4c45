package proc

import (
	"bytes"
	"os"
)

// HasHadChildren says whether a process has a child, or has waited for one. It works until the process is reaped.
func HasHadChildren(pid int) bool {
	const childrensFaults = 8 // the place of cminflt among the fields that follow the name
	return numberAt(statFields(pid), childrensFaults) > 0 || len(Children(pid, pid)) > 0
}

// PageFaults returns how many minor page faults a process has had.
func PageFaults(pid int) (count int, alive bool) {
	const faultsField = 7
	fields := statFields(pid)
	return int(numberAt(fields, faultsField)), len(fields) > 0
}

// IsExiting says that a process's main thread has begun to exit, or is gone.
func IsExiting(pid int) bool {
	const flagsField, exiting = 6, 0x4
	fields := statFields(pid)
	return len(fields) == 0 || numberAt(fields, flagsField)&exiting != 0
}

// statFields returns the fields of a process's file stat that follow its name.
func statFields(pid int) [][]byte {
	stat, _ := os.ReadFile(Path(pid, "stat"))
	return bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
}

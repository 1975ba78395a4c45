package proc

import (
	"bytes"
	"os"
)

// HasHadChildren says whether a process has a child, or has waited for one. It works until the process is reaped.
func HasHadChildren(pid int) bool {
	const childrensFaults = 8 // the place of cminflt among the fields that follow the name
	stat, _ := os.ReadFile(Path(pid, "stat"))
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	return numberAt(fields, childrensFaults) > 0 || len(Children(pid, pid)) > 0
}

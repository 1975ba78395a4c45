package driver

import (
	"os"

	"pmprof/driver/internal/proc"
)

// Workers returns those children of a process's main thread that run the same program as it does.
func Workers(pid int) (workers []int) {
	master, err := os.Readlink(proc.Path(pid, "exe"))
	if err != nil {
		return nil
	}
	for _, child := range proc.Children(pid, pid) {
		if program, _ := os.Readlink(proc.Path(child, "exe")); program == master {
			workers = append(workers, child)
		}
	}
	return workers
}

package testproc

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// StartRedis starts redis-server on a Unix socket, under load from redis-benchmark.
func StartRedis(t testing.TB) *Process {
	t.Helper()
	SkipIfShort(t, "redis-server")
	folder := socketFolder(t)
	socket := filepath.Join(folder, "socket")
	server := StartCommand(t, exec.Command("redis-server", "--port", "0", "--unixsocket", socket, "--save", "", "--dir", folder))
	Eventually(t, "redis-server listens", func() bool { return exec.Command("redis-cli", "-s", socket, "ping").Run() == nil })
	StartCommand(t, exec.Command("redis-benchmark", "-s", socket, "--csv", "-n", "20000", "-P", "8", "-r", "10000", "-l", "-t", "set,get,zadd,hset,incr"))
	return server
}

// socketFolder is like TempDir, whose path can be too long for a socket.
func socketFolder(t testing.TB) string {
	t.Helper()
	folder, err := os.MkdirTemp("", "pmprof-")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	return folder
}

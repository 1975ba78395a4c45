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
	folder, err := os.MkdirTemp("", "redis-") // a test's own folder can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	socket := filepath.Join(folder, "socket")
	server := StartCommand(t, exec.Command("redis-server", "--port", "0", "--unixsocket", socket, "--save", "", "--dir", folder))
	Eventually(t, "redis-server listens", func() bool { return exec.Command("redis-cli", "-s", socket, "ping").Run() == nil })
	StartCommand(t, exec.Command("redis-benchmark", "-s", socket, "--csv", "-n", "20000", "-P", "8", "-r", "10000", "-l", "-t", "set,get,zadd,hset,incr"))
	return server
}

package gdb

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"

	"pmprof/driver/internal/debugfile"
	"pmprof/driver/internal/proc"
)

// prepareDebuginfod divides the servers between gdb and pmprof. Before elfutils 0.192, gdb's library takes
// "ima:enforcing" for a URL, and uses the files of the servers after it unchecked. So such a gdb is not told of those.
func (s *Session) prepareDebuginfod() {
	// gdb would ask for source files too, whenever it lists a frame. Layout lets it ask for debug files.
	s.Send("-gdb-set debuginfod enabled off")
	if s.knowsSignatures() {
		return
	}
	var urls []string
	for _, server := range debugfile.Servers() {
		if server.Enforcing {
			s.ownServers = append(s.ownServers, server)
		} else {
			urls = append(urls, server.URL)
		}
	}
	s.Send(CLI("set debuginfod urls %s", strings.Join(urls, " ")))
}

func (s *Session) knowsSignatures() bool {
	mappings, _ := proc.ReadMaps(s.PID)
	for _, m := range mappings {
		if strings.HasPrefix(filepath.Base(m.Path), "libdebuginfod") {
			library, _ := os.ReadFile(m.Path)
			return bytes.Contains(library, []byte("ima:enforcing"))
		}
	}
	return false
}

package symbols

// This file names the frames of a recording, with neither the process nor its files.

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/stacks"
)

// Later names recorded frames from the debug files that it finds by their build ids. One goroutine uses it.
type Later struct {
	namer *Namer
	// servers are the debuginfod servers to ask.
	servers []string
	// files holds each module's debug file, or nil if it has none. A recording has few.
	files map[module.Identity]*module.Module
}

// NewLater returns one that names through the namer. It must be closed.
func NewLater(namer *Namer, servers []string) *Later {
	return &Later{namer: namer, servers: servers, files: map[module.Identity]*module.Module{}}
}

// Close ends gdb and closes the debug files.
func (l *Later) Close() {
	l.namer.Close()
	for _, file := range l.files {
		if file != nil {
			file.Close()
		}
	}
}

// Frames returns what takes a frame's place, innermost first: the functions inlined there and the frame
// itself. It returns nil if nothing new can be said.
func (l *Later) Frames(recorded *stacks.Frame) []*stacks.Frame {
	_, notHex := hex.DecodeString(recorded.BuildID)
	if recorded.File != "" || recorded.Inlined || recorded.Address == 0 || recorded.BuildID == "" || notHex != nil || recorded.Kernel {
		return nil
	}
	file := l.debugFile(module.Identity{Path: recorded.Module, BuildID: recorded.BuildID})
	if file == nil {
		return nil
	}
	site := &module.Site{Module: file, Address: recorded.Address}
	site.Frame = stacks.Frame{Module: recorded.Module, BuildID: recorded.BuildID, Offset: recorded.Offset}
	l.namer.mu.Lock()
	defer l.namer.mu.Unlock()
	frames := l.namer.framesAt(site)
	if frames[0].Name == "" {
		return nil
	}
	return frames
}

func (l *Later) debugFile(id module.Identity) *module.Module {
	file, known := l.files[id]
	if known {
		return file
	}
	if found := id.OpenDebugFile(l.namer.options.DebugDirs, true); found != nil {
		file = found.Module
	}
	for _, server := range l.servers {
		if file != nil && file.HasDebugInfo() {
			break
		}
		fetched, err := fetch(server, id)
		if err != nil {
			l.namer.note("a debug file could not be fetched: %v", err)
		}
		if fetched != nil {
			if file != nil {
				file.Close()
			}
			file = fetched
		}
	}
	l.files[id] = file
	return file
}

// fetch downloads a debug file from a debuginfod server, which gdb would do only if it had the module.
// It returns nil if the server has none.
func fetch(server string, id module.Identity) (*module.Module, error) {
	client := http.Client{Timeout: gdb.Patience}
	response, err := client.Get(strings.TrimSuffix(server, "/") + "/buildid/" + id.BuildID + "/debuginfo")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, nil
	} else if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", response.Request.URL.Redacted(), response.Status)
	}
	file, err := os.CreateTemp("", "pmprof-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name())
	if _, err := io.Copy(file, response.Body); err != nil {
		_ = file.Close()
		return nil, err
	}
	return id.Adopt(file), nil
}

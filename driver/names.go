package driver

import (
	"errors"
	"os"
	"slices"
	"strings"

	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/symbols"
	"pmprof/stacks"
)

// maxRenamed bounds the caches of a Renamer, which start anew when they are full.
const maxRenamed = 1 << 20

// Renamer is the stage that names recorded frames afterwards, from debug files that the run did not have.
// It needs neither the process nor its files. One goroutine uses it.
type Renamer struct {
	later *symbols.Later
	notes meter.Meter

	table  stacks.Table
	frames map[*stacks.Frame][]*stacks.Frame
	stacks map[*stacks.Stack]*stacks.Stack
	// improved says that some frame has gained a name or a line.
	improved bool
}

// NewRenamer reads GDB, DebugDirs and Debuginfod of the options. Close the renamer afterwards.
func NewRenamer(o Options) (*Renamer, error) {
	var servers []string
	if o.Debuginfod {
		servers = strings.Fields(os.Getenv("DEBUGINFOD_URLS"))
		if len(servers) == 0 {
			return nil, optionsError{errors.New("debuginfod needs a server; set DEBUGINFOD_URLS")}
		}
	}
	debugger, err := debuggerOptions(Options{GDB: o.GDB, DebugDirs: o.DebugDirs})
	if err != nil {
		return nil, err
	}
	// gdb itself fetches only what a debug file refers to, as after dwz.
	debugger.Debuginfod = o.Debuginfod
	r := &Renamer{frames: map[*stacks.Frame][]*stacks.Frame{}, stacks: map[*stacks.Stack]*stacks.Stack{}}
	noteLackOfGDB(debugger, r.notes.Note)
	r.later = symbols.NewLater(symbols.New(debugger, r.notes.Note), servers)
	return r, nil
}

// Apply replaces the stacks of the round's samples. It never fails.
func (r *Renamer) Apply(round *stacks.Round) error {
	if len(r.stacks) >= maxRenamed {
		r.table = stacks.Table{}
		clear(r.frames)
		clear(r.stacks)
	}
	for i := range round.Samples {
		round.Samples[i].Stack = r.stack(round.Samples[i].Stack)
	}
	return nil
}

func (r *Renamer) stack(recorded *stacks.Stack) *stacks.Stack {
	if recorded == nil || r.stacks[recorded] != nil {
		return r.stacks[recorded]
	}
	renamed := r.stack(recorded.Parent())
	for _, frame := range slices.Backward(r.framesFor(recorded.Leaf())) {
		renamed = r.table.Push(renamed, frame)
	}
	r.stacks[recorded] = renamed
	return renamed
}

// framesFor returns the frames that take a frame's place, innermost first.
func (r *Renamer) framesFor(recorded *stacks.Frame) []*stacks.Frame {
	frames := r.frames[recorded]
	if frames != nil {
		return frames
	}
	frames = r.later.Frames(recorded)
	if frames == nil {
		frames = []*stacks.Frame{recorded}
	}
	r.improved = r.improved || *frames[0] != *recorded
	r.frames[recorded] = frames
	return frames
}

// Notes returns the warnings so far.
func (r *Renamer) Notes() []string {
	r.notes.NoteIf(!r.improved, "no frame gained a name or a line; that takes a recording that has addresses, and a debug file with the build id of one of its modules")
	var info stacks.Info
	r.notes.Fill(&info)
	return info.Notes
}

// Close ends gdb and frees the debug files.
func (r *Renamer) Close() { r.later.Close() }

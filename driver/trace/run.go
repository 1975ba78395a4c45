package trace

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/symbols"
	"pmprof/driver/trace/internal/code"
	"pmprof/driver/trace/internal/uprobe"
	"pmprof/stacks"
)

// run is what a trace and a cover run have in common, whichever engine catches the hits. Any goroutine may
// call Info, note and stop. The rest belongs to the engine's goroutine.
type run struct {
	target     Target
	gdbOptions gdb.Options
	// uprobes is nil under the gdb engine, and helper is the pid of the attached gdb or of the follower.
	uprobes  *uprobe.Set
	helper   int
	namer    *symbols.Namer
	captures []stacks.Capture
	meter    meter.Meter
	// ctx ends with the run, and its cause says why.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// begun is set once the target runs with its first breakpoints in place.
	begun atomic.Bool
	clock *time.Timer
	// taken counts the hits.
	taken int

	modules *module.Cache
	files   map[*module.Module]*code.File
	// named holds the modules that the user has named, and whether a process has loaded each.
	named map[string]bool
	// listed holds the meter's entry for each pid.
	listed stacks.Cache[int, *stacks.Process]

	mu         sync.Mutex
	start, end time.Time
}

// maxCached bounds the caches of threads and processes.
const maxCached = 1 << 16

func newRun(target Target, namedModules []string, n needs) (*run, error) {
	r := &run{target: target, modules: module.NewCache(), files: map[*module.Module]*code.File{}, named: map[string]bool{}}
	if err := r.chooseEngine(n); err != nil {
		return nil, err
	}
	r.namer = symbols.New(r.gdbOptions, r.note)
	if err := target.check(); err != nil {
		r.close()
		return nil, err
	}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	r.modules.Note = r.note
	for _, name := range namedModules {
		r.named[name] = false
	}
	return r, nil
}

func (r *run) close() {
	r.namer.Close()
	r.modules.Close()
	if r.uprobes != nil {
		r.uprobes.Close()
	}
}

// started is called once the engine has its helper process.
func (r *run) started(helper int) {
	r.helper = helper
	if r.target.Started != nil {
		r.target.Started(r)
	}
}

// Helpers implements Progress.
func (r *run) Helpers() []int { return []int{r.helper, r.namer.PID()} }

// KernelMemory implements Progress.
func (r *run) KernelMemory() int64 {
	if r.uprobes == nil {
		return 0
	}
	return uprobe.Memory
}

// Info returns the run so far. Any goroutine may call it.
func (r *run) Info() stacks.Info {
	r.mu.Lock()
	defer r.mu.Unlock()
	info := stacks.Info{Command: os.Args, Engine: "trace", Captures: r.captures, Start: r.start, Duration: r.end.Sub(r.start)}
	info.Host, _ = os.Hostname() // It is only a caption.
	if r.end.IsZero() && !r.start.IsZero() {
		info.Duration = time.Since(r.start)
	}
	if cause := context.Cause(r.ctx); cause != nil {
		info.Ended = cause.Error()
	}
	r.meter.Fill(&info)
	return info
}

func (r *run) note(format string, args ...any) { r.meter.Note(format, args...) }

// stop makes the run end, unless it is ending already. why completes "the run ended because".
func (r *run) stop(why string) { r.cancel(errors.New(why)) }

// execute runs an engine until it returns, which it does once the run has been stopped.
func (r *run) execute(ctx context.Context, engine func() error) error {
	defer context.AfterFunc(ctx, func() { r.cancel(context.Cause(ctx)) })()
	hadChildren := r.target.Command == nil && !r.target.Children && proc.HasHadChildren(r.target.PID)
	err := engine()
	if err != nil {
		r.stop("of an error")
	}
	if r.killUnbegun() && err == nil {
		err = errors.New("the command was not run, because " + r.Info().Ended)
	}
	if !r.Begun() && err == nil {
		r.note("the run ended before its probes were in place")
	}
	if hadChildren && r.Begun() && r.taken == 0 {
		r.note("process %d may do its work in children; those that it has already are traced only with --children", r.target.PID)
	}
	for name, loaded := range r.named {
		if !loaded && r.Begun() {
			r.note("no process loaded a module called %s", name)
		}
	}
	return err
}

// killUnbegun kills a command that has run nothing yet, since it should not run untraced. It says whether there is one.
func (r *run) killUnbegun() bool {
	command := r.target.Command
	if command == nil || command.Process == nil || r.Begun() {
		return false
	}
	_ = command.Process.Kill()
	return true
}

// mark sets r.start or r.end to the present time.
func (r *run) mark(moment *time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*moment = time.Now()
}

// Begun implements Progress.
func (r *run) Begun() bool { return r.begun.Load() }

// begin is called when the target runs traced.
func (r *run) begin() {
	r.begun.Store(true)
	r.setClock(0)
}

// setClock has Target.Duration start anew, after a delay.
func (r *run) setClock(delay time.Duration) {
	if r.clock != nil {
		r.clock.Stop()
	}
	if r.target.Duration > 0 {
		r.clock = time.AfterFunc(delay+r.target.Duration, func() { r.stop("the time was up") })
	}
}

// file returns the code of a module.
func (r *run) file(m *module.Module) *code.File {
	if r.files[m] == nil {
		r.files[m] = code.Read(m, r.target.DebugDirs, r.Engine() == GDB)
		r.files[m].HasDWARF = r.files[m].HasDWARF && r.gdbOptions.Lacking == nil // Only gdb makes use of it.
	}
	return r.files[m]
}

// isNamed says whether the user has named a module, by a path or by its file's name. The ending may be left
// out: libz and libz.so.1 both name libz.so.1.2.13.
func (r *run) isNamed(m *module.Module) (found bool) {
	for name := range r.named {
		rest, prefixed := strings.CutPrefix(filepath.Base(m.Path), name)
		if prefixed && (rest == "" || rest[0] == '.') || name == m.Path || sameFile(name, m.OpenPath()) {
			r.named[name] = true
			found = true
		}
	}
	return found
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// process is a process while it runs one program. An exec makes a new one, with the same pid.
type process struct {
	stacks.Process
	// modules are those that it has had at any time.
	modules map[*module.Module]bool
	// variants holds the variant that each call of an ifunc reaches.
	variants map[ifuncCall]int
}

func (r *run) newProcess(pid int) *process {
	p := &process{
		Process: stacks.Process{PID: pid, Name: nameOf(pid), Command: proc.Command(pid)},
		modules: map[*module.Module]bool{}, variants: map[ifuncCall]int{},
	}
	r.listed.Put(pid, r.meter.List(r.listed[pid], p.Process), maxCached)
	return p
}

// nameOf returns the name of a process or thread, or "" if it is gone.
func nameOf(id int) string {
	name, _ := os.ReadFile(proc.Path(id, "comm"))
	return strings.TrimSuffix(string(name), "\n")
}

package gdb

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/debugfile"
	"pmprof/driver/internal/proc"
	"pmprof/driver/mi"
	"pmprof/stacks"
)

const (
	// Patience is the deadline of a command that may have to read symbols, or fetch them.
	Patience = 10 * time.Minute
	// startPatience is the deadline of gdb's start.
	startPatience = time.Minute
)

// Options says how to start gdb.
type Options struct {
	Program Program
	// Lacking, unless it is nil, says why there is no gdb to start.
	Lacking error
	// DebugDirs are searched for separate debug files, before the system's folder.
	DebugDirs []string
	// Debuginfod lets gdb ask the servers in $DEBUGINFOD_URLS.
	Debuginfod bool
	// DiesWithUs has the kernel kill gdb when pmprof ends. It is for a gdb that attaches to no process. One that
	// is busy would not notice that its input has ended.
	DiesWithUs bool
	// Notify gets gdb's events, and must not block.
	Notify func(mi.Record)
}

// Session is a running gdb.
type Session struct {
	*mi.Client
	Program Program
	PID     int
	// In and Out are our ends of gdb's standard input and output.
	In, Out *os.File
	// Layout is nil until TakeOverModules.
	Layout *Layout

	process *os.Process
	exited  chan struct{}
	options Options
	// debugDirs are the folders that gdb searches for the debug files of any module.
	debugDirs []string
	// ownServers are the debuginfod servers that pmprof asks on gdb's behalf.
	ownServers []debugfile.Server
	fullNames  stacks.Cache[stacks.Frame, string]
}

// settings hold from gdb's start. No script or library that comes with a target is ever run.
var settings = []string{
	"auto-load off",
	"auto-load libthread-db off",
	"libthread-db-search-path /dev/null",
	"may-call-functions off",
	"confirm off",
	"pagination off",
	"width 0",
	"charset UTF-8",
	"backtrace past-main on",
	"backtrace past-entry on",
	"print frame-arguments presence",
	"print entry-values no",
	"print thread-events off",
	"print inferior-events off",
	"print symbol-loading off",
	"filename-display absolute",
	// A source file may lie on a mount that hangs, and a frame's file should not depend on what this host has.
	"source open off",
}

// noCore keeps a gdb that fails an assertion from lifting its limit on core files.
var noCore = []string{"-iex", "maint set internal-error corefile no", "-iex", "maint set internal-warning corefile no"}

// NativeTarget are the settings that say that a target is of our own kind. A gdb that was built without XML
// cannot learn that from the target.
var NativeTarget = []string{"architecture " + arch.Host.GDBName, "osabi GNU/Linux"}

// readOnly keeps gdb from planting its own breakpoint in the loader, which would kill the process
// at its next dlopen if gdb died.
var readOnly = []string{"may-insert-breakpoints off", "may-write-memory off"}

// Start starts a gdb that cannot write to a process, away from the terminal and its signals. It ends
// by itself when its input does.
func Start(o Options) (*Session, error) {
	s, err := start(o, setAtStart(readOnly))
	if err == nil { // short of memory, the kernel should end this gdb before any target
		_ = os.WriteFile(proc.Path(s.PID, "oom_score_adj"), []byte("1000"), 0)
	}
	return s, err
}

func setAtStart(settings []string) (args []string) {
	for _, setting := range settings {
		args = append(args, "-iex", "set "+setting)
	}
	return args
}

func start(o Options, args []string) (*Session, error) {
	if o.Lacking != nil {
		return nil, o.Lacking
	}
	cmd := exec.Command(o.Program.Path, slices.Concat([]string{"-nx", "-q", "--interpreter=mi3"}, setAtStart(settings), noCore, args)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if o.DiesWithUs {
		cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	}
	cmd.Env = append(os.Environ(), "LC_ALL=C.UTF-8", "LANGUAGE=")
	if !o.Debuginfod {
		cmd.Env = append(cmd.Env, "DEBUGINFOD_URLS=")
	}
	s := &Session{Program: o.Program, options: o, exited: make(chan struct{})}
	if err := s.spawn(cmd); err != nil {
		return nil, fmt.Errorf("start %s: %w", o.Program.Path, err)
	}
	s.Client = mi.NewClient(s.Out, s.In, o.Notify)
	if err := s.prepare(o); err != nil {
		s.Close()
		return nil, fmt.Errorf("start %s: %w", o.Program.Path, err)
	}
	return s, nil
}

// supervise starts gdb and waits for its end. It keeps an OS thread for that long, because the kernel sends Pdeathsig
// when the thread that started a process ends.
func (s *Session) supervise(cmd *exec.Cmd, started chan<- error) {
	runtime.LockOSThread() // The thread ends with this goroutine, and its signal mask too.
	// gdb inherits the mask. A service manager sends these signals to all our processes at once.
	var blocked unix.Sigset_t
	blocked.Val[0] = 1<<(unix.SIGTERM-1) | 1<<(unix.SIGHUP-1)
	err := unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, nil)
	if err == nil {
		err = cmd.Start()
	}
	started <- err
	_ = cmd.Wait() // The client reports gdb's end.
	close(s.exited)
}

func (s *Session) spawn(cmd *exec.Cmd) error {
	stdin, in, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdin.Close()
	out, stdout, err := os.Pipe()
	if err != nil {
		return errors.Join(err, in.Close())
	}
	defer stdout.Close()
	cmd.Stdin, cmd.Stdout = stdin, stdout
	started := make(chan error)
	go s.supervise(cmd, started)
	if err := <-started; err != nil {
		return errors.Join(err, in.Close(), out.Close())
	}
	s.In, s.Out = in, out
	s.process = cmd.Process
	s.PID = cmd.Process.Pid
	// A core file of gdb would land in the user's folder, with some of the target's memory in it.
	_ = unix.Prlimit(s.PID, unix.RLIMIT_CORE, &unix.Rlimit{}, nil)
	return nil
}

func (s *Session) prepare(o Options) error {
	shown, err := s.Run(startPatience, "-gdb-show debug-file-directory")
	if err != nil {
		return err
	}
	if o.Debuginfod {
		s.prepareDebuginfod()
	}
	for _, dir := range slices.Concat(o.DebugDirs, strings.Split(shown.Str("value"), ":"), []string{debugfile.SystemDir}) {
		if !searchable(dir) {
			return fmt.Errorf("gdb cannot search %q, whose name holds a colon or a line break; link it under another name", dir)
		}
		if dir != "" && !slices.Contains(s.debugDirs, dir) {
			s.debugDirs = append(s.debugDirs, dir)
		}
	}
	return s.searchAlso(nil)
}

func searchable(dir string) bool { return !strings.ContainsAny(dir, ":\n\r") }

// searchAlso has gdb search some folders for debug files, after those that it always does.
func (s *Session) searchAlso(dirs []string) error {
	return s.Set("debug-file-directory " + strings.Join(slices.Concat(s.debugDirs, dirs), ":"))
}

// Set applies settings such as "non-stop on".
func (s *Session) Set(settings ...string) error {
	for _, setting := range settings {
		if _, err := s.Run(Patience, CLI("set %s", setting)); err != nil {
			return err
		}
	}
	return nil
}

// hangPatience is how long gdb may be idle while a command waits for its reply.
const hangPatience = 2 * time.Second

// Await is Wait that also gives up early on a gdb that hangs: one that neither runs nor reads a disk.
func (s *Session) Await(pending mi.Pending, timeout time.Duration) (mi.Record, error) {
	deadline := time.Now().Add(timeout)
	progress := proc.WatchProgress(s.PID)
	mayDownload := s.options.Debuginfod && timeout == Patience // A download looks like a hang.
	for {
		reply, err := pending.Wait(min(hangPatience/8, time.Until(deadline)))
		if !errors.Is(err, mi.ErrTimeout) || !time.Now().Before(deadline) || !mayDownload && progress.Idle() >= hangPatience {
			return reply, err
		}
	}
}

// Run sends a command and awaits its reply.
func (s *Session) Run(timeout time.Duration, command string) (mi.Record, error) {
	return s.Await(s.Send(command), timeout)
}

// CLI returns the MI command that runs a command of gdb's command line.
func CLI(format string, args ...any) string {
	return "-interpreter-exec console " + mi.Quote(fmt.Sprintf(format, args...))
}

// Kill ends gdb at once, from any goroutine. Close must still be called.
func (s *Session) Kill() { _ = s.process.Kill() }

// Close kills gdb and waits for its end. A gdb that is attached must have detached first.
func (s *Session) Close() {
	s.Kill()
	<-s.exited
	_ = s.In.Close()
	_ = s.Out.Close()
	if s.Layout != nil {
		s.Layout.close()
	}
}

// Refused says whether err is gdb's refusal of a command, after which it goes on working.
func Refused(err error) bool {
	_, refused := errors.AsType[*mi.Error](err)
	return refused
}

// UnlessRefused drops a refusal, which is what the sudden end of a thread or a process causes.
func UnlessRefused(err error) error {
	if Refused(err) {
		return nil
	}
	return err
}

// Word returns s as one argument of a console command that takes file names.
func Word(s string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(s) + `"`
}

package offline

import (
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/stub"
	"pmprof/stacks"
)

// thread is gdb's number for the stub's one thread.
const thread = "1"

// session is a gdb that is connected to a stub.
type session struct {
	*gdb.Session
	stub    stub.Stub
	started time.Time
	// tooLarge says that gdb was killed for the memory that it took.
	tooLarge atomic.Bool
}

func startSession(options gdb.Options) (*session, error) {
	started, err := gdb.Start(options)
	if err != nil {
		return nil, err
	}
	s := &session{Session: started, started: time.Now()}
	if err = s.TakeOverModules(); err == nil {
		err = s.Set(gdb.NativeTarget...)
	}
	if err == nil {
		// Without its caches gdb reads just the bytes that it needs, so the edge of a copy is no trouble.
		err = s.Set("stack-cache off", "code-cache off", "remotetimeout 3600")
	}
	if err == nil {
		err = s.PrepareEvaluation()
	}
	if err == nil {
		err = s.connect()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// connect serves the stub on a socket in a folder that only we can enter, and removes both once gdb
// is through.
func (s *session) connect() error {
	path, err := os.MkdirTemp("", "pmprof-")
	if err != nil {
		return err
	}
	defer os.Remove(path)
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	socket := elffile.OpenPath(folder) + "/stub" // short enough for a socket, whatever TMPDIR is
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	s.stub.Show(blank(0))
	go func() {
		if connection, err := listener.Accept(); err == nil {
			defer connection.Close()
			s.stub.Serve(connection)
		}
	}()
	if _, err := s.Run(time.Minute, "-target-select remote "+socket); err != nil {
		return fmt.Errorf("connect gdb to the stub: %w", err)
	}
	return nil
}

// blank is a thread at pc whose other registers and memory are all zero: gdb finds the frames at
// pc, and then a return address of 0.
func blank(pc uint64) stub.View {
	view := stub.View{Read: func(_ uint64, into []byte) int { return len(into) }}
	for number := range uint8(arch.PC) {
		view.Registers.Set(number, 0x10000)
	}
	view.Registers.Set(arch.PC, pc)
	return view
}

// show has gdb look at another thread. Unlike a resume and a stop, this does not make gdb hide an
// inlined function whose first instruction is next.
func (s *session) show(view stub.View) {
	s.stub.Show(view)
	s.Send(gdb.CLI("maintenance flush register-cache"))
}

// maxInlined is how deep inlining is followed.
const maxInlined = 256

// frames names a site: the functions inlined there, innermost first, and the one they are in.
func (s *session) frames(site *module.Site) ([]stacks.Frame, error) {
	bias, err := s.Layout.Somewhere(site.Module)
	if err != nil {
		return nil, err
	}
	pc := bias + site.Address
	s.show(blank(pc))
	listed, err := s.ListFrames(gdb.Patience, thread, 0, maxInlined)
	if err != nil {
		return nil, err
	}
	var frames []gdb.Frame
	for _, f := range listed {
		if f.Address == pc {
			f.Inlined = true
			frames = append(frames, gdb.Frame{Frame: site.Join(f.Frame), Address: pc, Site: site})
		}
	}
	if len(frames) == 0 {
		frames = []gdb.Frame{{Frame: site.Frame, Site: site}}
	}
	frames[len(frames)-1].Inlined = false
	return s.Named(frames)
}

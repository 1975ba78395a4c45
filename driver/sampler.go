package driver

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/engine/kernel"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
	"pmprof/stacks"
)

// Sampler is one run. Any goroutine may call its methods, but for Run and Close.
type Sampler struct {
	options Options
	shared  engine.Shared
	engine  engine.Engine
	// roster is nil for a core file or a gdbserver.
	roster *threads.Roster
	// gate is read-locked while threads may be stopped. Hold write-locks it, and holders counts its callers.
	gate    sync.RWMutex
	holders atomic.Int32

	mu         sync.Mutex
	start, end time.Time
	ended      string
}

// Run samples until the duration or the rounds are done, the processes have exited, the context is
// cancelled or each fails. each gets every round that was taken, in order, on the calling goroutine;
// no thread ever waits for it. The context's cause becomes Info.Ended. Call Run once.
func (s *Sampler) Run(ctx context.Context, each func(stacks.Round) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	queue := rounds.NewQueue()
	sampled := make(chan error)
	go func() {
		err := (&sampling{Sampler: s, queue: queue}).run(ctx)
		queue.Close()
		sampled <- err
	}()
	err := s.deliver(queue, each)
	cancel(errors.New(endedByError))
	err = errors.Join(err, <-sampled)
	if command := s.options.Command; command != nil && !s.options.Children && proc.HasHadChildren(command.Process.Pid) {
		s.shared.Meter.Note("the command started other processes, which were not sampled; add --children to include them")
	}
	return err
}

// deliver takes the rounds that sampling.push has queued. It names their addresses, assembles each round,
// and passes it to the consumer.
func (s *Sampler) deliver(queue *rounds.Queue, each func(stacks.Round) error) error {
	assembler := rounds.NewAssembler(s.shared.Namer, s.shared.Meter)
	assembler.SeesGoroutines = s.options.Goroutines && s.roster != nil
	assembler.ReadOnly = s.options.ReadOnlyRounds
	assembler.NoKernelFrames = s.options.NoKernelFrames
	defer assembler.NoteUnnamed()
	for taken := range queue.All() {
		assembler.Name(taken)
		round := assembler.Assemble(taken)
		if err := each(round); err != nil {
			return err
		}
	}
	return nil
}

// Info describes the run so far.
func (s *Sampler) Info() stacks.Info {
	info := stacks.Info{Command: os.Args, Engine: string(s.options.Engine), Rate: s.options.Rate, Captures: s.options.Captures}
	info.Host, _ = os.Hostname()
	s.mu.Lock()
	info.Start = s.start
	info.Ended = s.ended
	if !s.end.IsZero() {
		info.Duration = s.end.Sub(s.start)
	} else if !s.start.IsZero() {
		info.Duration = time.Since(s.start)
	}
	s.mu.Unlock()
	s.shared.Meter.Fill(&info)
	return info
}

// Hold lets go of every thread, and takes no round until resume is called. Call it before the
// program is suspended.
func (s *Sampler) Hold() (resume func()) {
	s.holders.Add(1)
	if batched, ok := s.engine.(engine.Batched); ok {
		batched.Interrupt()
	}
	s.gate.Lock()
	return sync.OnceFunc(func() {
		s.holders.Add(-1)
		s.gate.Unlock()
	})
}

// Abandon makes a cancelled Run stop waiting for gdb. Frames that have no name yet get none.
func (s *Sampler) Abandon() {
	if debugger, ok := s.engine.(engine.Debugger); ok {
		debugger.Abandon()
	}
	s.shared.Namer.Abandon()
}

// Helpers returns the pids of the gdbs that work for the sampler.
func (s *Sampler) Helpers() (pids []int) {
	if debugger, ok := s.engine.(engine.Debugger); ok {
		pids = debugger.Helpers()
	}
	if pid := s.shared.Namer.PID(); pid != 0 {
		pids = append(pids, pid)
	}
	return pids
}

// KernelMemory returns the bytes of the buffers that the kernel holds for the sampler.
func (s *Sampler) KernelMemory() int64 {
	if e, ok := s.engine.(*kernel.Engine); ok {
		return e.KernelMemory()
	}
	return 0
}

// Close ends gdb and frees the sampler's files. Info still works afterwards.
func (s *Sampler) Close() {
	s.engine.Close()
	s.shared.Namer.Close()
	s.shared.Modules.Close()
}

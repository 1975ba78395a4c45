package main

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"pmprof/cmd/pmprof/internal/top"
	"pmprof/driver"
	"pmprof/internal/message"
	"pmprof/internal/pipeline"
	"pmprof/stacks"
)

type topFlags struct {
	sampling samplingFlags
	pipeline pipeline.Options
}

func newTop() *cobra.Command {
	var f topFlags
	cmd := &cobra.Command{
		Use:   "top {-p PID | --name NAME | --unit NAME | --cgroup PATH | --all}",
		Short: "Watch a process's hottest functions, live",
		Long: "top shows the functions in which a process's threads spend their time, their callers, and\n" +
			"each thread, as the samples come in. The keys are on the last line of the screen.",
		Example: `  pmprof top -p 4121
  pmprof top --all
  pmprof top --name nginx --children --on-cpu
  pmprof top --name mysqld -s locks -o locks.html`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return f.run() },
	}
	f.sampling.register(cmd)
	registerStages(cmd, &f.pipeline.StageOptions)
	cmd.Flags().StringVarP(&f.pipeline.Output, "output", "o", "", "write the profile to `FILE` at the key w, and at the end; its extension picks the format")
	return cmd
}

func (f *topFlags) run() error {
	if err := f.sampling.check(); err != nil {
		return err
	}
	if !term.IsTerminal(int(os.Stdout.Fd())) || os.Getenv("TERM") == "dumb" {
		return message.Misuse("top needs a terminal; for the same table as text, use 'pmprof record -d 10s -f flat'")
	}
	if f.pipeline.Output == "" {
		f.pipeline.DefaultFormat = "html"
	}
	f.pipeline.Ongoing = new(pipeline.Ongoing)
	pipe, err := f.pipeline.Open()
	if err != nil {
		return err
	}
	defer pipe.Abort()
	sampler, err := f.sampling.open(pipe.Captures())
	if err != nil {
		return err
	}
	pipe.Begin(sampler.Info)
	return finishRun(pipe, sampler, f.watch(pipedSampler{sampler, pipe, f.pipeline.Ongoing}))
}

// pipedSampler hands on its rounds as the pipeline leaves them.
type pipedSampler struct {
	*driver.Sampler
	pipe *pipeline.Pipeline
	sink *pipeline.Ongoing
}

func (s pipedSampler) Run(ctx context.Context, each func(stacks.Round) error) error {
	s.sink.Show = each
	return s.Sampler.Run(ctx, s.pipe.Add)
}

// watch shows the live view until it ends, and closes the sampler.
func (f *topFlags) watch(s pipedSampler) error {
	defer s.Close()
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	handleSignals(s.Sampler, nil, cancel)
	signal.Reset(syscall.SIGTSTP) // the view takes it over, to restore the terminal first
	memory := watchMemory(f.sampling.maxMemory, s.Sampler, cancel, s.pipe.Interrupt)
	defer memory.Stop()

	err := top.Run(ctx, top.Session{Sampler: s, ManyProcesses: f.sampling.options.All || f.sampling.group() != "", Reset: s.sink.Reset, Save: s.sink.Save})
	return cmp.Or(err, memory.Err())
}

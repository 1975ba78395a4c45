package main

import (
	"cmp"
	"context"
	"errors"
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

func init() { commands = append(commands, newTop) }

type topFlags struct {
	sampling samplingFlags
	stages   pipeline.StageOptions
	output   string
}

func newTop() *cobra.Command {
	var f topFlags
	cmd := &cobra.Command{
		Use:   "top {-p PID | --name NAME}",
		Short: "Watch a process's hottest functions, live",
		Long: "top shows the functions in which a process's threads spend their time, their callers, and\n" +
			"each thread, as the samples come in. The keys are on the last line of the screen.",
		Example: `  pmprof top -p 4121
  pmprof top --name nginx --children --on-cpu
  pmprof top --name mysqld -s locks -o locks.html`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return f.run() },
	}
	f.sampling.register(cmd)
	registerStages(cmd, &f.stages)
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "write the profile to `FILE` at the key w, and at the end; its extension picks the format")
	return cmd
}

func (f *topFlags) run() error {
	if err := f.sampling.check(); err != nil {
		return err
	}
	if !term.IsTerminal(int(os.Stdout.Fd())) || os.Getenv("TERM") == "dumb" {
		return message.Misuse("top needs a terminal; for the same table as text, use 'pmprof record -d 10s -f flat'")
	}
	s, err := f.stages.Open()
	if err != nil {
		return err
	}
	defer s.Close()
	profile, err := pipeline.OpenOngoing(f.output, s)
	if err != nil {
		return err
	}
	sampler, err := f.sampling.open(s.Captures())
	if err != nil {
		return err
	}
	s.Begin(sampler.Info)
	profile.Begin(sampler.Info)
	err = f.watch(sampler, s, profile)
	if sampler.Info().Rounds == 0 && err != nil {
		return err
	}
	if f.output != "" {
		_, saveErr := profile.Save()
		err = errors.Join(err, saveErr)
	}
	message.Summarize(sampler.Info())
	return err
}

// watch shows the live view until it ends, and closes the sampler.
func (f *topFlags) watch(sampler *driver.Sampler, s *pipeline.Stages, profile *pipeline.Ongoing) error {
	defer sampler.Close()
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	handleSignals(sampler, nil, cancel)
	signal.Reset(syscall.SIGTSTP) // the view takes it over, to restore the terminal first
	memory := watchMemory(f.sampling.maxMemory, sampler, cancel, s.Interrupt)
	defer memory.Stop()

	err := top.Run(ctx, top.Session{
		Sampler: sampler,
		Prepare: func(round *stacks.Round) error {
			err := s.Apply(round)
			profile.Add(*round)
			return err
		},
		Reset: profile.Reset,
		Save:  profile.Save,
	})
	return cmp.Or(err, memory.Err())
}

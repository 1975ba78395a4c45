package main

import (
	"errors"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"pmprof/internal/message"
	"pmprof/internal/pipeline"
	"pmprof/internal/watch"
)

// watchRate is lower than that of record, since a watch costs its CPU time day and night.
const watchRate = 19

type watchFlags struct {
	sampling samplingFlags
	pipeline pipeline.Options
	watch    watch.Options
}

func newWatch() *cobra.Command {
	var f watchFlags
	cmd := &cobra.Command{
		Use:   "watch {-p PID | --name NAME | --unit NAME | --cgroup PATH | --all}",
		Short: "Sample all the time, and save the moments around a stall",
		Long: "watch keeps the last minute of samples in memory, and writes nothing until something happens:\n" +
			"--when holds, a rule calls trigger(reason), pmprof gets SIGUSR1, or the process exits. It then saves\n" +
			"the time around that moment as a recording, with a page beside it. With --name it waits for the\n" +
			"process, and carries on after its restarts.",
		Example: `  pmprof watch --name mariadbd --dir /var/lib/pmprof --when 'locked >= 10' --for 2s
  pmprof watch --name postgres --children --when 'disk >= 5 or deadlocked > 0'
  pmprof watch --name postgres -s postgres --when 'locked >= 5' --exec 'psql -c "table pg_locks"'
  pmprof watch --name nginx --children --push http://localhost:4318 --label env=prod`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return f.run() },
	}
	f.sampling.register(cmd)
	f.sampling.options.Rate = watchRate
	cmd.Flag("rate").DefValue = strconv.Itoa(watchRate)
	registerStages(cmd, &f.pipeline.StageOptions)
	registerPush(cmd, &f.pipeline)
	flags, o := cmd.Flags(), &f.watch
	o.Before, o.After = time.Minute, 10*time.Second
	flags.StringVar(&o.Dir, "dir", ".", "save incidents in `FOLDER`")
	flags.IntVar(&o.Keep, "keep", 50, "keep the last `N` incidents in the folder; 0 keeps all")
	flags.StringVar(&o.When, "when", "", "start an incident when a Lua `CONDITION` holds, over the counts threads, cpu, runnable, throttled, disk, locked and deadlocked")
	flags.Var((*lengthFlag)(&o.For), "for", "--when must hold for this `TIME`")
	flags.Var((*lengthFlag)(&o.Before), "before", "save this much `TIME` from before the trigger")
	flags.Var((*lengthFlag)(&o.After), "after", "save this much `TIME` from after the trigger")
	flags.StringVar(&o.Exec, "exec", "", "run a shell `COMMAND` at each trigger, for at most 10s, and save its output with the incident")
	flags.Var((*durationFlag)(&f.pipeline.Every), "every", "send to --push after each `PERIOD` (default 10s)")
	return cmd
}

func (f *watchFlags) run() error {
	// This comes first, since the signal would otherwise be lost.
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	if err := f.sampling.check(); err != nil {
		return err
	}
	if f.pipeline.Every > 0 && f.pipeline.Push == "" {
		return message.Misuse("--every is the period of --push; give that too")
	}
	w, err := f.watch.Open()
	if err != nil {
		return err
	}
	defer w.Close()
	go func() {
		for range asked {
			w.Trigger("pmprof got SIGUSR1")
		}
	}()
	f.sampling.follow = f.sampling.name != "" || f.sampling.group() != ""
	f.sampling.options.Exited = w.Exited
	f.pipeline.Watcher = w
	return sampleInto(&f.sampling, &f.pipeline)
}

// lengthFlag is a durationFlag that may also be zero.
type lengthFlag time.Duration

func (l *lengthFlag) Type() string   { return "time" }
func (l *lengthFlag) String() string { return (*durationFlag)(l).String() }

func (l *lengthFlag) Set(text string) error {
	parsed, ok := pipeline.ParseDuration(text)
	if !ok {
		return errors.New("give a time such as 30s, 5m or 0")
	}
	*l = lengthFlag(parsed)
	return nil
}

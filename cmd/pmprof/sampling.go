package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"pmprof/driver"
	"pmprof/internal/message"
	"pmprof/internal/pipeline"
	"pmprof/stacks"
)

// samplingFlags say which processes to sample, and how.
type samplingFlags struct {
	selectionFlags
	options   driver.Options
	name      string
	follow    bool
	maxMemory pipeline.MemoryLimit
	command   *cobra.Command
}

// register adds the flags of a command that takes many rounds.
func (f *samplingFlags) register(cmd *cobra.Command) {
	f.registerTarget(cmd)
	flags, o := cmd.Flags(), &f.options
	o.MaxPause = driver.DefaultMaxPause
	flags.Float64VarP(&o.Rate, "rate", "F", driver.DefaultRate, "rounds a second, in `HZ`")
	flags.VarP((*durationFlag)(&o.Duration), "duration", "d", "stop after this `TIME`, such as 30s or 5m; a bare number is seconds (default: at Ctrl-C)")
	flags.IntVarP(&o.Rounds, "rounds", "n", 0, "stop after `N` rounds")
	flags.Var((*percentFlag)(&o.MaxPause), "max-pause", "lower the rate so that no thread loses more than this `SHARE` of its time; 100% lifts it")
}

// registerTarget adds the flags that even a single round needs.
func (f *samplingFlags) registerTarget(cmd *cobra.Command) {
	f.command = cmd
	f.selectionFlags.register(cmd)
	registerMaxMemory(cmd, &f.maxMemory)
	flags, o := cmd.Flags(), &f.options
	flags.IntSliceVarP(&o.PIDs, "pid", "p", nil, "sample the processes with these `PIDS`, separated by commas")
	flags.StringVar(&f.name, "name", "", "sample the one process with this `NAME`")
	flags.StringVar(&o.Cgroup, "cgroup", "", "sample every process of the control group with this `PATH`")
	flags.StringVar(&o.Unit, "unit", "", "sample every process of the systemd unit with this `NAME`")
	flags.BoolVar(&o.All, "all", false, "sample every process of this host")
	flags.BoolVar(&o.Children, "children", false, "sample all descendants too, present and future")
	flags.StringVar(&o.Remote, "remote", "", "sample the process of the gdbserver at `HOST:PORT`")
	flags.StringVar((*string)(&o.Engine), "engine", string(driver.Auto), "`ENGINE` that reads the stacks: auto, kernel, snapshot or gdb")
	flags.BoolVar(&o.IgnoreSeccomp, "ignore-seccomp", false, "let the gdb engine, or on arm64 the snapshot engine, stop a process with a seccomp filter, which must allow restart_syscall")
	registerSymbolFlags(cmd, o)
	flags.BoolVar(&o.Debuginfod, "debuginfod", false, "fetch missing debug files from the servers in $DEBUGINFOD_URLS")
	_ = cmd.RegisterFlagCompletionFunc("engine", cobra.FixedCompletions([]string{"auto", "kernel", "snapshot", "gdb"}, cobra.ShellCompDirectiveNoFileComp))
}

func registerSymbolFlags(cmd *cobra.Command, o *driver.Options) {
	cmd.Flags().StringVar(&o.GDB, "gdb", "", "`PATH` of gdb, or none for names from symbol tables alone (default: $PMPROF_GDB, or gdb on PATH)")
	cmd.Flags().StringArrayVar(&o.DebugDirs, "debug-dir", nil, "also look for debug files in `FOLDER`; repeatable")
}

// open makes all checks, and stops nothing. Close the sampler afterwards.
func (f *samplingFlags) open(captures []stacks.Capture) (*driver.Sampler, error) {
	o := f.options
	o.Captures = captures
	var err error
	if o.Selection, err = f.selection(); err != nil {
		return nil, err
	}
	if err := f.check(); err != nil {
		return nil, err
	}
	o.Children = o.Children || f.impliesChildren()
	if f.follow {
		o.Follow = f.name
		o.AwaitGroup = true
	} else if f.name != "" {
		pid, err := driver.FindProcess(f.name, o.Children)
		if err != nil {
			return nil, err
		}
		o.PIDs = []int{pid}
	}
	o.FellBack = func(to driver.Engine, cause error) {
		message.Warnf("using the %s engine, which stops threads, because %v", to, cause)
	}
	// The sampling thread must find a free processor of Go's scheduler whenever it wakes.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 4))
	sampler, err := driver.Open(o)
	if errors.Is(err, driver.ErrOptions) {
		return nil, message.Misuse("%w", err)
	}
	if err == nil && sampler.Info().Engine != string(driver.GDB) {
		calmMonitor()
	}
	if err == nil && len(sampler.Info().Processes) == 0 && f.name != "" {
		message.Warnf("waiting for a process called %s", f.name)
	} else if err == nil && len(sampler.Info().Processes) == 0 && f.group() != "" {
		message.Warnf("there is no process in %s yet", f.group())
	}
	if err == nil && !o.Children && o.Command == nil && o.Core == "" && o.Remote == "" {
		f.hintAtChildren(sampler.Info().Processes)
	}
	// Short of memory, the kernel should end us before any target. A launched command has been
	// started by now, and so does not inherit this.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	return sampler, err
}

// group returns the control group or unit that was named, or "".
func (f *samplingFlags) group() string { return cmp.Or(f.options.Cgroup, f.options.Unit) }

// check refuses the zeros that the driver would take for its defaults.
func (f *samplingFlags) check() error {
	o := f.options
	given := func(flag string) bool { return f.command != nil && f.command.Flags().Changed(flag) }
	switch {
	case len(o.PIDs) == 0 && f.name == "" && f.group() == "" && !o.All && o.Command == nil && o.Core == "" && o.Remote == "":
		return message.Misuse("name a process, with -p PID or --name NAME, or many with --unit NAME, --cgroup PATH or --all")
	case len(o.PIDs) > 0 && f.name != "":
		return message.Misuse("-p and --name both name the process; give one of them")
	case f.follow && f.name == "" && f.group() == "":
		return message.Misuse("--follow finds the process again by its name; give --name, --unit or --cgroup")
	case given("rate") && o.Rate == 0:
		return message.Misuse("a rate of 0 Hz makes no sense; give one such as %d", driver.DefaultRate)
	case given("rounds") && o.Rounds <= 0:
		return message.Misuse("--rounds %d makes no sense; give 1 or more", o.Rounds)
	}
	for _, pid := range o.PIDs {
		if pid <= 0 {
			return message.Misuse("-p %d: a pid is a positive number", pid)
		}
	}
	return nil
}

// durationFlag is a positive time. A bare number is seconds.
type durationFlag time.Duration

func (d *durationFlag) Type() string { return "time" }

func (d *durationFlag) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (d *durationFlag) Set(text string) error {
	parsed, ok := pipeline.ParseDuration(text)
	if !ok || parsed == 0 {
		return errors.New("give a positive time, such as 30s, 5m or 0.5")
	}
	*d = durationFlag(parsed)
	return nil
}

// percentFlag is a share from 0 to 1, written in percent, with or without the sign.
type percentFlag float64

func (p *percentFlag) Type() string   { return "percent" }
func (p *percentFlag) String() string { return fmt.Sprintf("%.4g%%", float64(*p)*100) }

func (p *percentFlag) Set(text string) error {
	percent, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
	if err != nil || math.IsNaN(percent) || percent <= 0 || percent > 100 {
		return errors.New("give more than 0% and at most 100%, such as 2%")
	}
	*p = percentFlag(percent / 100)
	return nil
}

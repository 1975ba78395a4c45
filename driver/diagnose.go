package driver

import (
	"fmt"
	"os"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cgroup"
	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/threads"
)

// Severity says how a finding bears on sampling.
type Severity int

// The severities.
const (
	// Fine needs nothing done.
	Fine Severity = iota
	// Impairs makes a profile poorer, or a pause longer.
	Impairs
	// Prevents keeps pmprof from sampling.
	Prevents
)

// Finding is the result of one check.
type Finding struct {
	Severity Severity
	// Subject is what was checked. Text says how it is and, unless that is fine, what to do.
	Subject, Text string
}

// Diagnose checks this machine, and the options' processes, without stopping anything. Of the options
// it reads PIDs, GDB and DebugDirs.
func Diagnose(o Options) []Finding {
	findings := []Finding{checkGDB(o), checkTracing(), checkPriority(), checkOwnQuota(), checkSchedstat()}
	findings = append(findings, checkKernelFeatures()...)
	host, _ := checkEngine("this host", Options{})
	findings = append(findings, host)
	for _, pid := range o.PIDs {
		findings = append(findings, checkProcess(pid)...)
		findings = append(findings, checkModules(pid, o)...)
	}
	return findings
}

func checkGDB(o Options) Finding {
	options, err := debuggerOptions(o)
	if options.Lacking != nil {
		return Finding{Impairs, "gdb", "frames get no inlined functions or lines, and captures of typed values, the gdb engine, trace and cover cannot work: " + options.Lacking.Error()}
	}
	var session *gdb.Session
	if err == nil {
		session, err = gdb.Start(options)
	}
	if err != nil {
		return Finding{Prevents, "gdb", err.Error()}
	}
	session.Close()
	return Finding{Fine, "gdb", fmt.Sprintf("%d.%d, at %s", options.Program.Major, options.Program.Minor, options.Program.Path)}
}

func checkTracing() Finding {
	const subject = "ptrace"
	switch reach, all := proc.Reach(); {
	case all:
		return Finding{Fine, subject, reach}
	case proc.YamaScope() == "3":
		return Finding{Prevents, subject, reach}
	default:
		return Finding{Impairs, subject, reach}
	}
}

func checkPriority() Finding {
	raised := false
	osthread.Run(func() { raised = osthread.RaisePriority() })
	if raised {
		return Finding{Fine, "priority", "the sampling thread may go first"}
	}
	return Finding{Impairs, "priority", "the sampling thread must wait its turn, so on a busy host ticks come late; use sudo, or grant CAP_SYS_NICE"}
}

func checkOwnQuota() Finding {
	const subject = "pmprof's quota"
	if quota := cgroup.QuotaOf(os.Getpid()); quota.Folder != "" {
		return Finding{Impairs, subject, fmt.Sprintf("%s allows %.3g CPUs, and freezes pmprof once they are used up, even while it holds a thread; "+
			"run pmprof outside it, from the host or with systemd-run --scope", quota.Folder, quota.CPUs)}
	}
	return Finding{Fine, subject, "pmprof's own CPU time is not limited"}
}

func checkQuota(pid int) Finding {
	const subject = "CPU quota"
	quota := cgroup.QuotaOf(pid)
	if quota.Folder == "" {
		return Finding{Fine, subject, fmt.Sprintf("process %d has none", pid)}
	}
	text := fmt.Sprintf("process %d may use %.3g CPUs, with the rest of %s", pid, quota.CPUs, quota.Folder)
	if quota.Throttled == 0 {
		return Finding{Fine, subject, text + ", which has never run out"}
	}
	return Finding{Impairs, subject, fmt.Sprintf("%s, which has run out in %d of %d periods so far; raise the quota if that slows it", text, quota.Throttled, quota.Periods)}
}

func checkSchedstat() Finding {
	if !proc.CountsRuns() {
		return Finding{Impairs, "schedstat", "the kernel does not tell which threads have run, so every sleeper is read in every round; use a kernel with CONFIG_SCHED_INFO, or a lower rate"}
	}
	return Finding{Fine, "schedstat", "threads that sleep on cost next to nothing"}
}

// checkKernelFeatures has a finding for each thing that the host lacks, or one that says it has all.
func checkKernelFeatures() (findings []Finding) {
	const subject = "kernel"
	for _, check := range []struct {
		severity Severity
		lack     error
		effect   string
	}{
		{Impairs, proc.CheckSyscallFile(), "only the kernel engine can serve"},
		{Impairs, proc.CheckMemoryAccess(), "only the gdb engine serves"},
		{Impairs, ptrace.Check(), "the snapshot engine cannot serve"},
		{Impairs, proc.CheckChildrenFile(), "--children cannot work"},
	} {
		if check.lack != nil {
			findings = append(findings, Finding{check.severity, subject, check.effect + ": " + check.lack.Error()})
		}
	}
	if findings == nil {
		findings = append(findings, Finding{Fine, subject, "has the system calls and the files in /proc that pmprof reads"})
	}
	return findings
}

// checkEngine tells which engine Auto picks, and what keeps it from a better one.
func checkEngine(subject string, o Options) (Finding, engineKind) {
	o.Engine = Auto
	chosen, err := chooseEngine(&o, engine.Shared{}, threads.NewRoster(threads.Targets{}, nil, nil))
	if err != nil {
		return Finding{Prevents, subject, err.Error()}, chosen.engineKind
	}
	chosen.engine.Close()
	finding := Finding{Fine, subject, fmt.Sprintf("the %s engine serves it", chosen.name)}
	for _, obstacle := range chosen.passedOver {
		finding.Severity = Impairs
		finding.Text += "; " + obstacle.Error()
	}
	return finding, chosen.engineKind
}

func checkProcess(pid int) []Finding {
	subject := fmt.Sprint("process ", pid)
	if err := proc.CheckReadable(pid); err != nil {
		return []Finding{{Prevents, subject, err.Error()}}
	}
	finding, chosen := checkEngine(subject, Options{PIDs: []int{pid}})
	findings := []Finding{finding, checkQuota(pid)}
	if err := proc.CheckUntraced(pid); err != nil && chosen.traces {
		findings[0] = Finding{Prevents, subject, err.Error()}
	} else if err != nil {
		findings = append(findings, Finding{Impairs, "tracer", "only the kernel engine serves it, since it is " + err.Error()})
	}
	if proc.ProbeLock(pid) {
		findings = append(findings, Finding{Impairs, "memory", "stacks and modules cannot be read now, because " + proc.ErrLocked.Error()})
	}
	if proc.Sandboxed(pid) {
		findings = append(findings, checkSandbox(chosen.name))
	}
	if group := cgroup.FrozenBy(pid); group != "" {
		findings = append(findings, Finding{Impairs, "freezer", "its control group " + group + " is frozen, so its threads do not move, and the gdb engine cannot attach"})
	}
	return findings
}

func checkSandbox(chosen Engine) Finding {
	const subject = "seccomp"
	if chosen == GDB || chosen == Snapshot && arch.Host.Repeat == nil {
		return Finding{Prevents, subject, fmt.Sprintf("it has a filter, which may kill it after a stop by the %s engine; "+
			"use --ignore-seccomp if the filter allows restart_syscall, as Docker's and systemd's do", chosen)}
	}
	return Finding{Fine, subject, fmt.Sprintf("it has a filter; the %s engine allows for that, and the gdb engine refuses it", chosen)}
}

package driver

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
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
	findings := []Finding{checkGDB(o), checkTracing(), checkPriority(), checkQuota(), checkSchedstat()}
	for _, pid := range o.PIDs {
		findings = append(findings, checkProcess(pid, o.DebugDirs)...)
	}
	return findings
}

func checkGDB(o Options) Finding {
	options, err := debuggerOptions(o)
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
	if ptrace.OnOwnThread(func() { raised = ptrace.RaisePriority() }); raised {
		return Finding{Fine, "priority", "the sampling thread may go first"}
	}
	return Finding{Impairs, "priority", "the sampling thread must wait its turn, so on a busy host ticks come late; use sudo, or grant CAP_SYS_NICE"}
}

func checkQuota() Finding {
	if group, cpus := proc.CPUQuota(); group != "" {
		return Finding{Impairs, "CPU quota", fmt.Sprintf("%s allows %.3g CPUs, and freezes pmprof once they are used up, even while it holds a thread; "+
			"run pmprof outside it, from the host or with systemd-run --scope", group, cpus)}
	}
	return Finding{Fine, "CPU quota", "none"}
}

func checkSchedstat() Finding {
	if !proc.CountsRuns() {
		return Finding{Impairs, "schedstat", "the kernel does not tell which threads have run, so every sleeper is read in every round; use a kernel with CONFIG_SCHED_INFO, or a lower rate"}
	}
	return Finding{Fine, "schedstat", "threads that sleep on cost next to nothing"}
}

func checkProcess(pid int, debugDirs []string) []Finding {
	subject := fmt.Sprint("process ", pid)
	finding := Finding{Fine, subject, "may be traced, and has no tracer; the snapshot engine serves it"}
	if err := proc.Check(pid); err != nil {
		finding = Finding{Prevents, subject, strings.TrimPrefix(err.Error(), fmt.Sprintf("attach to %d: ", pid))}
	} else if obstacle := snapshotObstacle([]int{pid}); obstacle != "" {
		finding = Finding{Impairs, subject, "only the gdb engine serves it, whose pauses are longer: " + obstacle + "; keep the rate low"}
	}
	findings := []Finding{finding}
	library := module.NewLibrary()
	defer library.Close()
	tid, _ := proc.LiveThread(pid)
	space := library.NewSpace(tid)
	space.Reload()
	for _, mapping := range space.Mappings() {
		if finding := checkModule(mapping, space, debugDirs); finding.Subject != "" && !slices.Contains(findings, finding) {
			findings = append(findings, finding)
		}
	}
	if slices.ContainsFunc(findings, func(f Finding) bool { return strings.HasPrefix(f.Text, stripped) }) {
		findings = append(findings, Finding{Impairs, "debug files", "for the stripped modules in which the time goes, " +
			"install their debug packages (-dbgsym, -dbg or -debuginfo), or use --debug-dir or --debuginfod"})
	}
	return findings
}

const stripped = "stripped, so only exported functions have names"

// checkModule has no finding for the kernel's own code.
func checkModule(mapping *module.Mapping, space *module.Space, debugDirs []string) Finding {
	m, name := mapping.Module, mapping.Path()
	switch {
	case name == "[jit]" && space.HasPerfMap():
		return Finding{Fine, name, "named from the perf map"}
	case name == "[jit]":
		return Finding{Impairs, name, "generated code has no names; have the runtime write /tmp/perf-PID.map, as node does with --perf-basic-prof"}
	case strings.HasPrefix(name, "["):
		return Finding{}
	case m == nil:
		return Finding{Impairs, path.Base(name), "it cannot be read, so stacks end there; use sudo"}
	}
	separate := m.HasIndexedDebugFile(debugDirs)
	if file := m.OpenDebugFile(debugDirs); file != nil {
		separate = file.Close() == nil
	}
	finding := Finding{Fine, path.Base(name), "names, inlined frames and lines"}
	switch {
	case separate:
		finding.Text += ", from a debug file"
	case m.HasSection(".debug_info") || m.HasSection(".zdebug_info"):
	case m.HasSection(".symtab") || m.HasSection(".gnu_debugdata"):
		finding.Text = "names, but no inlined frames or lines"
	default:
		finding.Severity, finding.Text = Impairs, stripped+" (build id "+cmp.Or(m.BuildID, "none")+")"
	}
	if !m.HasCFI() && !separate {
		finding.Severity = Impairs
		finding.Text += "; it has next to no CFI, so some stacks end there; build it with -fasynchronous-unwind-tables, or get its debug file"
	}
	return finding
}

package driver

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
)

// checkModules tells how well each of a process's modules can be walked and named.
func checkModules(pid int, debugDirs []string) (findings []Finding) {
	library := module.NewLibrary()
	defer library.Close()
	tid, _ := proc.LiveThread(pid)
	space := library.NewSpace(tid)
	defer space.Close()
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

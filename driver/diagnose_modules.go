package driver

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"pmprof/driver/internal/debugfile"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/symbols"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
)

// maxStripped is how many stripped modules get a finding of their own. A server has dozens.
const maxStripped = 3

// moduleCheck is the check of one process's modules.
type moduleCheck struct {
	space     *module.Space
	namer     *symbols.Namer
	hasGDB    bool
	debugDirs []string
	// threads counts the sleeping threads that have each module on their stacks, by its path.
	threads map[string]int
}

// checkModules tells how well each of a process's modules can be walked and named. The program comes first,
// then the modules that most threads are in, then the others by their size.
func checkModules(pid int, o Options) (findings []Finding) {
	modules := module.NewCache()
	defer modules.Close()
	modules.Note = func(format string, args ...any) {
		findings = append(findings, Finding{Impairs, "modules", fmt.Sprintf(format, args...)})
	}
	debugger, err := debuggerOptions(o)
	debugger.Lacking = cmp.Or(debugger.Lacking, err) // checkGDB tells of it.
	tid, _ := proc.LiveThread(pid)
	c := moduleCheck{
		space: modules.NewSpace(tid), namer: symbols.New(debugger, modules.Note),
		hasGDB: debugger.Lacking == nil, debugDirs: debugger.DebugDirs,
	}
	defer c.space.Close()
	defer c.namer.Close()
	c.space.Reload()
	c.countThreads(pid)
	var stripped []*module.Module
	for _, mapping := range c.ranked() {
		finding, isStripped := c.check(mapping)
		if finding.Subject == "" || slices.Contains(findings, finding) || slices.Contains(stripped, mapping.Module) {
			continue
		}
		if isStripped {
			stripped = append(stripped, mapping.Module)
		}
		if !isStripped || len(stripped) <= maxStripped {
			findings = append(findings, finding)
		}
	}
	if len(stripped) > maxStripped {
		findings = append(findings, sumUp(stripped[maxStripped:]))
	}
	if len(stripped) > 0 {
		findings = append(findings, Finding{Impairs, "debug files", adviseOnDebugFiles(stripped[:min(len(stripped), maxStripped)])})
	}
	return findings
}

// sumUp gives one finding for many stripped modules.
func sumUp(stripped []*module.Module) Finding {
	const maxNamed = 5
	var names []string
	for _, m := range stripped[:min(len(stripped), maxNamed)] {
		names = append(names, path.Base(m.Path))
	}
	if len(stripped) > maxNamed {
		names = append(names, "and others")
	}
	return Finding{Impairs, fmt.Sprintf("%d more", len(stripped)), "stripped too: " + strings.Join(names, ", ")}
}

// countThreads walks the stacks that can be read without a stop.
func (c *moduleCheck) countThreads(pid int) {
	const maxThreads = 1000
	c.threads = map[string]int{}
	if proc.Is32Bit(pid) {
		return
	}
	code := walk.NewProcess(c.space)
	var step read.Step
	tids := proc.ThreadIDs(pid)
	for _, tid := range tids[:min(len(tids), maxThreads)] {
		call := proc.SyscallOf(tid)
		if call == nil {
			continue
		}
		step.ReadOffCPU(&read.Thread{Process: code}, read.OffCPU{Registers: call.Registers(), Exact: true})
		onStack := map[string]bool{}
		for _, frame := range step.Walker.Frames {
			onStack[module.Find(c.space.Mappings(), frame.Within()).Path()] = true
		}
		for name := range onStack {
			c.threads[name]++
		}
	}
}

func (c *moduleCheck) ranked() []*module.Mapping {
	program := proc.Program(c.space.TID)
	weight := func(m *module.Mapping) int {
		if m.Path() == program {
			return 1 << 30
		}
		return c.threads[m.Path()]
	}
	return slices.SortedStableFunc(slices.Values(c.space.Mappings()), func(a, b *module.Mapping) int {
		return cmp.Or(cmp.Compare(weight(b), weight(a)), cmp.Compare(b.End-b.Start, a.End-a.Start))
	})
}

// check has no finding for the kernel's own code, nor for a module that was not opened.
func (c *moduleCheck) check(mapping *module.Mapping) (finding Finding, stripped bool) {
	m := mapping.Module
	name := mapping.Path()
	switch {
	case name == "[jit]" && c.space.HasPerfMap():
		return Finding{Fine, name, "named from the perf map"}, false
	case name == "[jit]":
		return Finding{Impairs, name, "generated code has no names; have the runtime write /tmp/perf-PID.map, " +
			"with node --perf-basic-prof or jcmd PID Compiler.perfmap"}, false
	case strings.HasPrefix(name, "[") || mapping.Postponed():
		return Finding{}, false
	case m == nil:
		return Finding{Impairs, path.Base(name), "it cannot be read, so stacks end there; use sudo"}, false
	}
	source := m
	if debug := debugfile.Of(m.File, c.debugDirs); debug != nil {
		defer debug.Close()
		source = module.New(debug.File)
	}
	finding = Finding{Fine, path.Base(name), "names, but no inlined frames or lines"}
	switch {
	case source.HasDebugInfo() && c.hasGDB && c.givesLines(m):
		finding.Text = "names, inlined frames and lines"
	case source.HasDebugInfo() && c.hasGDB:
		finding.Severity = Impairs
		finding.Text += ", since gdb cannot use its debug info; put its .dwo or .dwp files beside it, or try a newer gdb"
	case !source.HasAllNames():
		stripped = true
		finding.Severity = Impairs
		finding.Text = "stripped, so only exported functions have names (build id " + cmp.Or(m.BuildID, "none") + ")"
	}
	if source != m {
		finding.Text += ", from a debug file"
	}
	if !m.HasCFI() && source == m {
		finding.Severity = Impairs
		finding.Text += "; it has next to no CFI, so some stacks end there; build it with -fasynchronous-unwind-tables, or get its debug file"
	}
	return finding, stripped
}

// givesLines has some of a module's functions named, as a run would, and says whether one gets a line.
func (c *moduleCheck) givesLines(m *module.Module) bool {
	const tries = 16
	functions := m.Functions(c.debugDirs)
	for i := 0; i < len(functions); i += len(functions)/tries + 1 {
		if c.namer.NameSite(m.Inspect(unwind.PC{Address: functions[i].Start}))[0].Line != 0 {
			return true
		}
	}
	return false
}

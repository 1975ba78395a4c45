package attach

import (
	"slices"
	"strconv"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
)

// walker gives the stacks that gdb cannot finish, such as those through generated code or a stripped
// musl, to the walk that the other engines use.
type walker struct {
	code *walk.Process
	step read.Step
	// captures holds the captures as they were compiled for the process.
	captures capture.Attached
}

func (w *walker) canWalk() bool {
	return slices.ContainsFunc(w.code.Mappings(), func(m *module.Mapping) bool { return m.Module != nil && m.Module.IsNative() })
}

// walkStopped walks a thread that gdb has stopped. It returns nil unless it reaches the root.
func (w *walker) walkStopped(d *debugger, thread string) (*walk.Addresses, []walk.Slot) {
	if !w.canWalk() {
		return nil, nil
	}
	command := "-data-list-register-values --thread " + thread + " x"
	for index := range arch.Host.GDBRegisters {
		command += " " + strconv.Itoa(index)
	}
	reply, _ := d.Run(patience, command) // The next command meets a failure again.
	values := reply.Get("register-values").Items
	if len(values) != len(arch.Host.GDBRegisters) {
		return nil, nil
	}
	var registers arch.Registers
	for index, number := range arch.Host.GDBRegisters {
		registers.Set(number, values[index].Uint("value"))
	}
	return w.walk(registers)
}

// walk returns a whole stack and where its return addresses lie, or nil.
func (w *walker) walk(registers arch.Registers) (*walk.Addresses, []walk.Slot) {
	// The mappings must stay those that gdb was given, so the walk is not to read them anew.
	outcome, _ := w.step.ReadOffCPU(&read.Thread{Process: w.code}, read.OffCPU{Registers: registers, Exact: true})
	replaced := func(frame unwind.Frame) bool { return w.site(frame.PC) == nil }
	if w.step.Walker.End != unwind.Complete || slices.ContainsFunc(w.step.Walker.Frames, replaced) {
		return nil, nil
	}
	return outcome.Addresses, w.step.Walker.Slots()
}

// site is nil where the process has no code, or not the module that it had.
func (w *walker) site(pc unwind.PC) *module.Site {
	lookup := module.Lookup{Space: w.code.Space}
	if m := module.Find(w.code.Mappings(), pc.Within()); m == nil || !lookup.InPlace(m) {
		return nil
	}
	return lookup.Site(pc)
}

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

// finisher gives the stacks that gdb cannot finish, such as those through generated code or a stripped
// musl, to the walk that the other engines use.
type finisher struct {
	code *walk.Process
	step read.Step
	// captures is what was compiled for that code.
	captures capture.Attached
}

func (f *finisher) canWalk() bool {
	return slices.ContainsFunc(f.code.Mappings(), func(m *module.Mapping) bool { return m.Module != nil && m.Module.IsNative() })
}

// walkStopped walks a thread that gdb has stopped. It returns nil unless it reaches the root.
func (f *finisher) walkStopped(d *debugger, thread string) (*walk.Addresses, []walk.Slot) {
	if !f.canWalk() {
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
	return f.walk(registers)
}

// walk returns a whole stack and where its return addresses lie, or nil.
func (f *finisher) walk(registers arch.Registers) (*walk.Addresses, []walk.Slot) {
	// The mappings must stay those that gdb was given, so the walk is not to read them anew.
	outcome, _ := f.step.ReadOffCPU(&read.Thread{Process: f.code}, read.OffCPU{Registers: registers, Exact: true})
	replaced := func(frame unwind.Frame) bool { return f.site(frame.PC) == nil }
	if f.step.Walker.End != unwind.Complete || slices.ContainsFunc(f.step.Walker.Frames, replaced) {
		return nil, nil
	}
	return outcome.Addresses, f.step.Walker.Slots()
}

// site is nil where the process has no code, or not the module that it had.
func (f *finisher) site(pc unwind.PC) *module.Site {
	lookup := module.Lookup{Space: f.code.Space}
	if m := module.Find(f.code.Mappings(), pc.Within()); m == nil || !lookup.InPlace(m) {
		return nil
	}
	return lookup.Site(pc)
}

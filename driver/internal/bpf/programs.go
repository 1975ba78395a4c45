package bpf

// In these programs R1 to R5 are arguments and do not survive a call, R0 is a result, and RFP is the frame.

import (
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/walk"
)

// The registers that keep their values throughout a program.
const (
	contextReg = asm.R6
	taskReg    = asm.R7
	scratchReg = asm.R8
	spareReg   = asm.R9
)

// The places in a program's frame. The last three are what copyChunk is given.
const (
	keySlot     = -8
	failedSlot  = -16
	scratchSlot = -24
	addressSlot = -32
)

// room serves only to take offsets from.
var room scratch

// at returns the offset in scratch of one of room's members.
func at[T any](member *T) int16 {
	return int16(uintptr(unsafe.Pointer(member)) - uintptr(unsafe.Pointer(&room)))
}

func store[T any](member *T, from asm.Register) asm.Instruction {
	return asm.StoreMem(scratchReg, at(member), from, sizeOf(unsafe.Sizeof(*member)))
}

func load[T any](into asm.Register, member *T) asm.Instruction {
	return asm.LoadMem(into, scratchReg, at(member), sizeOf(unsafe.Sizeof(*member)))
}

func loadField(into, structure asm.Register, f field) asm.Instruction {
	return asm.LoadMem(into, structure, f.offset, f.size)
}

// pointTo sets a register to another plus an offset.
func pointTo(into, base asm.Register, offset int16) asm.Instructions {
	return asm.Instructions{asm.Mov.Reg(into, base), asm.Add.Imm(into, int32(offset))}
}

// steps joins instructions and runs of them.
func steps(parts ...any) (all asm.Instructions) {
	for _, part := range parts {
		if one, single := part.(asm.Instruction); single {
			all = append(all, one)
		} else {
			all = append(all, part.(asm.Instructions)...)
		}
	}
	return all
}

// label is a place to jump to. It does nothing.
func label(name string) asm.Instruction { return asm.Mov.Reg(contextReg, contextReg).WithSymbol(name) }

func returnValue(name string, value int32) asm.Instructions {
	return steps(asm.Mov.Imm(asm.R0, value).WithSymbol(name), asm.Return())
}

// lookUp leaves in R0 the value of a hash under the key that was in R0, or 0.
func lookUp(m *ebpf.Map) asm.Instructions {
	return steps(
		asm.StoreMem(asm.RFP, keySlot, asm.R0, asm.Word),
		asm.LoadMapPtr(asm.R1, m.FD()),
		pointTo(asm.R2, asm.RFP, keySlot),
		asm.FnMapLookupElem.Call(),
	)
}

// readKernel copies size bytes from the address in R3 to an offset from a register. It leaves zeros if it cannot.
func readKernel(base asm.Register, offset int16, size int) asm.Instructions {
	return steps(pointTo(asm.R1, base, offset), asm.Mov.Imm(asm.R2, int32(size)), asm.FnProbeReadKernel.Call())
}

// describeTask fills in the Task, but for its kernel frames. Its Level must be set.
func (p *Probes) describeTask() asm.Instructions {
	l, task := p.layout, &room.task
	idInNamespace := func(id *uint32) asm.Instructions { // This is the id of the task in R3.
		return steps(
			asm.Add.Imm(asm.R3, int32(l.threadPID.offset)),
			readKernel(asm.RFP, keySlot, 8),
			load(asm.R3, &task.Level),
			asm.Mul.Imm(asm.R3, l.numberSize),
			asm.LoadMem(asm.R1, asm.RFP, keySlot, asm.DWord),
			asm.Add.Reg(asm.R3, asm.R1),
			asm.Add.Imm(asm.R3, int32(l.numbers.offset)),
			readKernel(scratchReg, at(id), 4),
		)
	}
	return steps(
		asm.FnKtimeGetNs.Call(), store(&task.Time, asm.R0),
		asm.FnGetSmpProcessorId.Call(), store(&task.ReporterCPU, asm.R0),
		// The count of runs comes first. If it is still the same later, all that follows is of one moment.
		loadField(asm.R1, taskReg, l.times), store(&task.Runs.Times, asm.R1),
		loadField(asm.R1, taskReg, l.queued), store(&task.queued, asm.R1),
		loadField(asm.R1, taskReg, l.state), store(&task.state, asm.R1),
		loadField(asm.R1, taskReg, l.onCPU), store(&task.onCPU, asm.R1),
		loadField(asm.R1, taskReg, l.nanoseconds), store(&task.Runs.Nanoseconds, asm.R1),
		loadField(asm.R1, taskReg, l.delay), store(&task.Runs.Delay, asm.R1),
		loadField(asm.R1, taskReg, l.voluntary), store(&task.Voluntary, asm.R1),
		loadField(asm.R1, taskReg, l.cpu), store(&task.cpu, asm.R1),
		loadField(asm.R1, taskReg, l.flags), store(&task.flags, asm.R1),
		loadField(asm.R1, taskReg, l.exitState), store(&task.exitState, asm.R1),
		loadField(asm.R1, taskReg, l.hostPID), store(&task.HostPID, asm.R1),
		loadField(asm.R1, taskReg, l.hostTID), store(&task.HostTID, asm.R1),
		asm.Mov.Reg(asm.R3, taskReg), idInNamespace(&task.TID),
		loadField(asm.R3, taskReg, l.leader), idInNamespace(&task.PID),
		pointTo(asm.R3, taskReg, l.name.offset), readKernel(scratchReg, at(&task.name), len(task.name)),

		asm.Mov.Reg(asm.R1, taskReg),
		asm.FnTaskPtRegs.Call(),
		asm.Mov.Reg(asm.R3, asm.R0),
		readKernel(scratchReg, at(&task.Context), 8*arch.Host.KernelWords),
	)
}

// addKernelFrames calls a helper that takes R1 and a buffer, and leaves in spareReg the bytes that it has filled.
func addKernelFrames(helper asm.BuiltinFunc) asm.Instructions {
	return steps(
		pointTo(asm.R2, scratchReg, at(&room.task.kernel)),
		asm.Mov.Imm(asm.R3, 8*maxKernelFrames),
		asm.Mov.Imm(asm.R4, 0),
		helper.Call(),
		asm.Mov.Reg(spareReg, asm.R0),
		asm.JLE.Imm(spareReg, 8*maxKernelFrames, "framed"),
		asm.Mov.Imm(spareReg, 0).WithSymbol("no frames"),
		store(&room.task.kernelBytes, spareReg).WithSymbol("framed"),
	)
}

// taskArguments sets R2 and R3 to the Task and its size.
func taskArguments() asm.Instructions {
	return steps(pointTo(asm.R2, scratchReg, at(&room.task)), pointTo(asm.R3, spareReg, int16(taskSize)))
}

// iteratorProgram reports each thread that it is shown. It runs in pmprof's own thread.
func (p *Probes) iteratorProgram() *ebpf.ProgramSpec {
	const metaOffset, taskOffset, fileOffset = 0, 8, 0 // in bpf_iter__task and bpf_iter_meta
	l, task := p.layout, &room.task
	lookUpReported := func(otherwise string) asm.Instructions {
		return steps(
			asm.LoadMapPtr(asm.R1, p.maps.reported.FD()),
			asm.Mov.Reg(asm.R2, taskReg),
			asm.Mov.Imm(asm.R3, 0),
			asm.Mov.Imm(asm.R4, unix.BPF_LOCAL_STORAGE_GET_F_CREATE),
			asm.FnTaskStorageGet.Call(),
			asm.JEq.Imm(asm.R0, 0, otherwise),
		)
	}
	return &ebpf.ProgramSpec{Name: "pmprof_threads", Type: ebpf.Tracing, AttachType: ebpf.AttachTraceIter, AttachTo: "task", Instructions: steps(
		asm.Mov.Reg(contextReg, asm.R1),
		asm.LoadMem(taskReg, contextReg, taskOffset, asm.DWord),
		asm.JEq.Imm(taskReg, 0, "done"),
		asm.Mov.Imm(asm.R0, iteratorScratch),
		lookUp(p.maps.scratch),
		asm.JEq.Imm(asm.R0, 0, "done"),
		asm.Mov.Reg(scratchReg, asm.R0),

		asm.FnGetCurrentTaskBtf.Call(),
		loadField(asm.R1, asm.R0, l.arrived), store(&task.reporterArrived, asm.R1),
		loadField(asm.R1, asm.R0, l.threadPID),
		loadField(asm.R1, asm.R1, l.level), store(&task.Level, asm.R1),
		p.describeTask(),

		// Kernel frames cost more than all the rest, so they are reported once for each time off the CPU.
		load(asm.R1, &task.onCPU),
		asm.JNE.Imm(asm.R1, 0, "no frames"),
		lookUpReported("no frames"),
		asm.LoadMem(asm.R1, asm.R0, 0, asm.DWord),
		load(asm.R2, &task.Runs.Times),
		asm.JEq.Reg(asm.R1, asm.R2, "no frames"),
		asm.Mov.Reg(asm.R1, taskReg),
		addKernelFrames(asm.FnGetTaskStack),

		asm.LoadMem(asm.R1, contextReg, metaOffset, asm.DWord),
		asm.LoadMem(asm.R1, asm.R1, fileOffset, asm.DWord),
		taskArguments(),
		asm.FnSeqWrite.Call(),
		// If the buffer was full, the program is run for this thread again.
		asm.JNE.Imm(asm.R0, 0, "done"),
		asm.JEq.Imm(spareReg, 0, "done"),
		lookUpReported("done"),
		load(asm.R1, &task.Runs.Times),
		asm.StoreMem(asm.R0, 0, asm.R1, asm.DWord),
		returnValue("done", 0),
	)}
}

// maxGenerations is how far up a process's ancestors are searched for a member. Each process that lives
// through a round becomes one itself.
const maxGenerations = 16

// clockProgram copies the thread that a clock has interrupted, if it belongs to a member. It returns 0 in
// every case, so the clock itself records nothing, and nothing of any other process leaves the kernel.
func (p *Probes) clockProgram(level int32, descendants bool) *ebpf.ProgramSpec {
	task := &room.task
	generations := 1
	if descendants {
		generations = maxGenerations
	}
	findMember := steps(
		loadField(asm.R0, spareReg, p.layout.hostPID),
		lookUp(p.maps.members),
		asm.JNE.Imm(asm.R0, 0, "found"),
		loadField(spareReg, spareReg, p.layout.parent),
	)
	return &ebpf.ProgramSpec{Name: "pmprof_clock", Type: ebpf.PerfEvent, Instructions: steps(
		btf.WithFuncMetadata(asm.Mov.Reg(contextReg, asm.R1), function("sample", "context")).WithSymbol("sample"),
		asm.FnGetCurrentTaskBtf.Call(),
		asm.Mov.Reg(taskReg, asm.R0),
		asm.Mov.Reg(spareReg, asm.R0),
		slices.Repeat(findMember, generations),
		asm.Ja.Label("done"),
		asm.LoadMem(asm.R1, asm.R0, 0, asm.Word).WithSymbol("found"),
		asm.JNE.Imm(asm.R1, sampled, "done"),

		asm.FnGetSmpProcessorId.Call(),
		lookUp(p.maps.scratch),
		asm.JEq.Imm(asm.R0, 0, "done"),
		asm.Mov.Reg(scratchReg, asm.R0),
		asm.Mov.Imm(asm.R1, level), store(&task.Level, asm.R1),
		p.describeTask(),
		p.copyStacks(),

		asm.Mov.Reg(asm.R1, contextReg),
		addKernelFrames(asm.FnGetStack),
		asm.LoadMem(asm.R1, asm.RFP, failedSlot, asm.DWord),
		asm.JNE.Imm(asm.R1, 0, "lost"),
		taskArguments(),
		p.output(),
		asm.JEq.Imm(asm.R0, 0, "done"),
		asm.LoadMapValue(asm.R1, p.maps.shared.FD(), uint32(unsafe.Offsetof(shared{}.lost))).WithSymbol("lost"),
		asm.Mov.Imm(asm.R2, 1),
		asm.StoreXAdd(asm.R1, asm.R2, asm.DWord),
		returnValue("done", 0),

		p.copyChunk(),
	)}
}

// output puts the record in R2, of the size in R3, into the ring. Nobody is woken, since rounds look there anyway.
func (p *Probes) output() asm.Instructions {
	return steps(asm.LoadMapPtr(asm.R1, p.maps.ring.FD()), asm.Mov.Imm(asm.R4, unix.BPF_RB_NO_WAKEUP), asm.FnRingbufOutput.Call())
}

// copyStacks outputs the chunks that the thread's plan asks for. The thread cannot run meanwhile, so a stack
// of any depth is copied as it was at one moment.
func (p *Probes) copyStacks() asm.Instructions {
	var model plan
	inPlan := func(into asm.Register, member *uint64) asm.Instruction {
		return asm.LoadMem(into, spareReg, int16(uintptr(unsafe.Pointer(member))-uintptr(unsafe.Pointer(&model))), asm.DWord)
	}
	copySpan := steps( // This copies R1 bytes from the address in R2, which is that of a chunk.
		asm.StoreMem(asm.RFP, addressSlot, asm.R2, asm.DWord),
		asm.Add.Imm(asm.R1, chunkSize-1),
		asm.Div.Imm(asm.R1, chunkSize),
		asm.Instruction{OpCode: asm.LoadImmOp(asm.DWord), Dst: asm.R2, Src: asm.PseudoFunc, Constant: -1}.WithReference("copy_chunk"),
		pointTo(asm.R3, asm.RFP, addressSlot),
		asm.Mov.Imm(asm.R4, 0),
		asm.FnLoop.Call(),
	)
	all := steps(
		load(asm.R1, &room.task.Time), store(&room.chunk.Time, asm.R1),
		load(asm.R1, &room.task.ReporterCPU), store(&room.chunk.ReporterCPU, asm.R1),
		asm.Mov.Imm(asm.R1, 1), store(&room.chunk.isChunk, asm.R1),
		asm.StoreMem(asm.RFP, scratchSlot, scratchReg, asm.DWord),
		asm.Mov.Imm(asm.R1, 0),
		asm.StoreMem(asm.RFP, failedSlot, asm.R1, asm.DWord),

		load(asm.R0, &room.task.HostTID),
		lookUp(p.maps.plans),
		asm.Mov.Reg(spareReg, asm.R0),
		load(asm.R2, &room.task.Context[arch.Host.StackWord]),
		asm.Sub.Imm(asm.R2, int32(arch.Host.RedZone)),
		asm.And.Imm(asm.R2, -chunkSize),
		asm.Mov.Imm(asm.R1, leastWindow),
		asm.JEq.Imm(spareReg, 0, "sized"),
		inPlan(asm.R1, &model.top),
		asm.Sub.Reg(asm.R1, asm.R2),
		inPlan(asm.R3, &model.reach),
		asm.JLE.Reg(asm.R1, asm.R3, "sized"),
		inPlan(asm.R1, &model.window),
		label("sized"),
		copySpan,
		asm.JEq.Imm(spareReg, 0, "copied"),
	)
	for i := range walk.MaxOthers {
		all = steps(all, inPlan(asm.R1, &model.others[i].size), asm.JEq.Imm(asm.R1, 0, "copied"), inPlan(asm.R2, &model.others[i].address), copySpan)
	}
	return steps(all, label("copied"))
}

// copyChunk is the body of a bpf_loop, which gives it the index in R1 and addressSlot in R2. It passes over
// a page that is not in memory, and never waits for one.
func (p *Probes) copyChunk() asm.Instructions {
	const slots = contextReg
	return steps(
		btf.WithFuncMetadata(asm.Mov.Reg(slots, asm.R2), function("copy_chunk", "index", "slots")).WithSymbol("copy_chunk"),
		asm.LoadMem(scratchReg, slots, scratchSlot-addressSlot, asm.DWord),
		asm.LoadMem(asm.R3, slots, 0, asm.DWord),
		asm.Mul.Imm(asm.R1, chunkSize),
		asm.Add.Reg(asm.R3, asm.R1),
		store(&room.chunk.address, asm.R3),
		pointTo(asm.R1, scratchReg, at(&room.chunk.data)),
		asm.Mov.Imm(asm.R2, chunkSize),
		asm.FnProbeReadUser.Call(),
		asm.JNE.Imm(asm.R0, 0, "next chunk"),
		pointTo(asm.R2, scratchReg, at(&room.chunk)),
		asm.Mov.Imm(asm.R3, int32(unsafe.Sizeof(room.chunk))),
		p.output(),
		asm.JEq.Imm(asm.R0, 0, "next chunk"),
		asm.StoreMem(slots, failedSlot-addressSlot, asm.R0, asm.DWord),
		returnValue("give up", 1),
		returnValue("next chunk", 0),
	)
}

// function returns the type that the kernel wants for each function of a program that has several.
func function(name string, parameters ...string) *btf.Func {
	word := &btf.Int{Name: "long", Size: 8, Encoding: btf.Signed}
	prototype := &btf.FuncProto{Return: word}
	for _, parameter := range parameters {
		prototype.Params = append(prototype.Params, btf.FuncParam{Name: parameter, Type: word})
	}
	return &btf.Func{Name: name, Type: prototype, Linkage: btf.StaticFunc}
}

// wakeupProgram sets the flag of each thread of a member that is woken. It runs at every wakeup on the host.
func (p *Probes) wakeupProgram() *ebpf.ProgramSpec {
	readID := func(id field) asm.Instructions {
		return steps(pointTo(asm.R3, taskReg, id.offset), readKernel(asm.RFP, keySlot, 4), asm.LoadMem(asm.R0, asm.RFP, keySlot, asm.Word))
	}
	return &ebpf.ProgramSpec{Name: "pmprof_wakeup", Type: ebpf.RawTracepoint, Instructions: steps(
		asm.LoadMem(taskReg, asm.R1, 0, asm.DWord),
		readID(p.layout.hostPID),
		lookUp(p.maps.members),
		asm.JEq.Imm(asm.R0, 0, "done"),
		readID(p.layout.hostTID),
		asm.And.Imm(asm.R0, wakeSlots-1),
		asm.LoadMapValue(asm.R1, p.maps.shared.FD(), uint32(unsafe.Offsetof(shared{}.woken))),
		asm.Add.Reg(asm.R1, asm.R0),
		asm.StoreImm(asm.R1, 0, 1, asm.Byte),
		returnValue("done", 0),
	)}
}

package bpf

import (
	"errors"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// Attach attaches the programs and opens the CPUs' events, unless that is done. Until a process is a member, the
// programs all return at once.
func (p *Probes) Attach() error {
	if len(p.hooks) > 0 {
		return nil
	}
	if err := p.openCPUs(); err != nil {
		return err
	}
	for name, program := range p.loaded.Programs {
		var hook link.Link
		var err error
		switch name {
		case samplerProgTick, samplerProgInspect:
			continue
		case samplerProgList:
			p.lister, err = link.AttachIter(link.IterOptions{Program: program})
			hook = p.lister
		case samplerProgResumeAtKprobe:
			hook, err = probeFinishTaskSwitch(program)
		default:
			hook, err = link.AttachTracing(link.TracingOptions{Program: program})
		}
		if err != nil {
			return Explain("attach the BPF program "+name, err)
		}
		p.hooks = append(p.hooks, hook)
	}
	return nil
}

// probeFinishTaskSwitch tries the names that compilers give that function.
func probeFinishTaskSwitch(program *ebpf.Program) (hook link.Link, err error) {
	for _, suffix := range []string{"", ".isra.0", ".constprop.0", ".constprop.0.isra.0"} {
		if hook, err = link.Kprobe("finish_task_switch"+suffix, program, nil); !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	return hook, err
}

// Detach takes the programs and the clocks off the host, which then pays nothing for them.
func (p *Probes) Detach() {
	p.publish(samplerSchedule{})
	for number := range p.cpus {
		p.closeCPU(number)
	}
	for _, hook := range p.hooks {
		_ = hook.Close()
	}
	p.hooks = nil
}

// Reset forgets all members, threads and events. Call it between Detach and Attach.
func (p *Probes) Reset() {
	clear(p.members)
	threads := p.loaded.Maps[samplerMapThreads]
	var tasks []uint64
	var entry []byte
	for task, entries := uint64(0), threads.Iterate(); entries.Next(&task, &entry); {
		tasks = append(tasks, task)
	}
	for _, task := range tasks {
		_ = threads.Delete(task)
	}
	p.reader.pending = nil
	for p.reader.ring.AvailableBytes() > 0 {
		_ = p.reader.ring.ReadInto(&p.reader.record)
	}
}

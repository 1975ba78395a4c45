package main

import (
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// steady measures a run after its start-up, and returns its rate, its share of a CPU and its memory.
func (b *bench) steady(pid string, args ...string) (rate, share float64, memory int64) {
	r := b.record(pid, args...)
	time.Sleep(10 * time.Second) // Reading 25,000 threads for the first time takes half of that.
	before, _ := usage(r.Process.Pid)
	time.Sleep(b.window)
	after, memory := usage(r.Process.Pid)
	return r.stop(), float64(after-before) / float64(b.window), memory
}

func (b *bench) scale() {
	for _, engine := range b.engines {
		if engine != "gdb" {
			b.scaleOf(engine)
		}
	}
}

func (b *bench) scaleOf(engine string) {
	table("Scale of the "+engine+" engine, gdb included", "Target", "Rate asked", "Achieved", "CPU", "CPU a round", "Memory")
	measure := func(name, pid, asked string, args ...string) {
		rate, share, memory := b.steady(pid, append(args, "-F", asked, "--engine", engine)...)
		row(name, asked+" Hz", fmt.Sprintf("%.4g Hz", rate), percent(share), brief(time.Duration(share/rate*1e9)), megabytes(memory))
	}
	for _, c := range [][2]string{{"4", "2000"}, {"1000", "99"}, {"25000", "99"}} {
		t := b.target("stall", c[0])
		measure(c[0]+" threads", t.pid, c[1], "--max-pause", "100%")
		end(t.cmd)
	}
	for _, count := range []int{1, 100} {
		var pids []string
		var workers []*exec.Cmd
		for range count {
			t := b.target("victim", "epoll")
			pids = append(pids, t.pid)
			workers = append(workers, t.cmd)
		}
		measure(fmt.Sprint("idle processes of one program: ", count), strings.Join(pids, ","), "99")
		for _, worker := range workers {
			end(worker)
		}
	}
}

// memory shows whether a long run grows.
func (b *bench) memory() {
	table("Memory over ten minutes at 99 Hz, gdb included", "Minute", "1,000 threads", "Threads and libraries that come and go")
	many, churning := b.target("stall", "1000"), b.target("victim", "threads", "dlopens")
	recorders := []*recorder{b.record(many.pid), b.record(churning.pid)}
	for minute := 1; minute <= 10; minute++ {
		time.Sleep(time.Minute)
		_, first := usage(recorders[0].Process.Pid)
		_, second := usage(recorders[1].Process.Pid)
		row(minute, megabytes(first), megabytes(second))
	}
	recorders[0].stop()
	recorders[1].stop()
}

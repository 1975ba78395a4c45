package main

import (
	"bufio"
	"cmp"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// workload is a process with a count of the work that it has done.
type workload struct {
	pid string
	// sampled is the pid of another process to sample in its place, or "".
	sampled string
	work    func() float64
	end     func()
}

func (b *bench) victim(job string) workload {
	t := b.target("victim", job)
	return workload{pid: t.pid, work: func() float64 { return number(t.ask(), `work=(\d+)`) }, end: func() { end(t.cmd) }}
}

func (b *bench) redis() workload {
	socket := b.path("redis")
	server := exec.Command("redis-server", "--port", "0", "--unixsocket", socket, "--save", "", "--dir", b.folder)
	b.start(server)
	time.Sleep(time.Second)
	connection, err := net.Dial("unix", socket)
	check(err)
	load := exec.Command("redis-benchmark", "-s", socket, "-q", "-n", "2000000000", "-t", "set", "-r", "10000")
	b.start(load)
	replies := bufio.NewReader(connection)
	return workload{pid: strconv.Itoa(server.Process.Pid), work: func() float64 {
		_, err := fmt.Fprint(connection, "INFO stats\r\nECHO ~\r\n")
		check(err)
		stats, err := replies.ReadString('~')
		check(err)
		return number(stats, `total_commands_processed:(\d+)`)
	}, end: func() {
		end(load)
		end(server)
	}}
}

// speed waits for the machine to settle, and returns the work done in a second.
func (w workload) speed(settle, span time.Duration) float64 {
	time.Sleep(settle)
	before, start := w.work(), time.Now()
	time.Sleep(span)
	return (w.work() - before) / time.Since(start).Seconds()
}

// kept returns the share of its throughput that a workload keeps. The machine's speed drifts, so the
// two are measured by turns; a suspended pmprof has let go of the process.
func (b *bench) kept(w workload, engine string) float64 {
	turns, settle, span := 100, 10*time.Millisecond, b.window/100
	switch engine {
	case "kernel": // A turn must hold a whole batch.
		turns, settle, span = 20, 100*time.Millisecond, b.window/20
	case "gdb": // It takes longer to attach.
		turns, settle, span = 3, time.Second, b.window/10
	}
	r := b.record(cmp.Or(w.sampled, w.pid), "-F", "99", "--engine", engine)
	time.Sleep(2 * time.Second)
	var with, without float64
	for range turns {
		with += w.speed(settle, span)
		r.signal(syscall.SIGTSTP)
		without += w.speed(settle, span)
		r.signal(syscall.SIGCONT)
	}
	r.stop()
	return with / without
}

func (b *bench) throughput() {
	table("Throughput kept at -F 99", b.engineColumns("The program does nothing but")...)
	for _, c := range [][2]string{{"raise signals", "usr1"}, {"start threads", "threads"}, {"fork", "forks"}, {"dlopen and dlclose", "dlopens"}} {
		w := b.victim(c[1])
		cells := []any{c[0]}
		for _, engine := range b.engines {
			cells = append(cells, percent(b.kept(w, engine)))
		}
		row(cells...)
		w.end()
	}
}

// switches measures what the kernel engine's hooks cost two threads that wake each other on one CPU.
func (b *bench) switches() {
	table("Throughput that a pair keeps under the kernel engine, at -F 99", "Switches a second", "As the target", "Beside the target")
	pair, idle := b.target("handover", "pair", "8", "0", "0"), b.target("victim", "epoll")
	w := workload{pid: pair.pid, work: func() float64 { return number(pair.ask(), `turns=(\d+)`) }}
	switches := 2 * w.speed(0, time.Second)
	asTarget := b.kept(w, "kernel")
	w.sampled = idle.pid
	row(fmt.Sprintf("%.0f", switches), percent(asTarget), percent(b.kept(w, "kernel")))
	end(pair.cmd)
	end(idle.cmd)
}

// redisThroughput takes several runs, since much depends on whether pmprof comes to share the server's CPU
// or the benchmark's.
func (b *bench) redisThroughput() {
	table("Throughput that redis-server keeps under redis-benchmark, at -F 99", "Engine", "Runs", "Mean", "Least", "Most")
	for _, engine := range b.engines {
		runs := 5
		if engine == "gdb" {
			runs = 1
		}
		var kept []float64
		sum := 0.0
		for i := range runs {
			w := b.redis()
			kept = append(kept, b.kept(w, engine))
			sum += kept[i]
			w.end()
		}
		row(engine, runs, percent(sum/float64(runs)), percent(slices.Min(kept)), percent(slices.Max(kept)))
	}
}

// calls counts what sampling does to system calls.
func (b *bench) calls() {
	table("System calls disturbed at 99 Hz", "Thread", "Engine", "Stops", "EINTRs", "Short writes")
	for _, c := range [][2]string{
		{"asleep in epoll_wait", "epoll"}, {"the same, below a frame that alloca has made", "epoll-alloca"},
		{"a busy epoll loop, and a writer of 1 MiB blocks to its pipe", "pipes"},
	} {
		for _, engine := range b.engines {
			t := b.target("victim", c[1])
			r := b.record(t.pid, "--engine", engine)
			time.Sleep(b.window)
			r.stop()
			counts := t.ask()
			row(c[0], engine, number(r.summary.String(), `(\d+) stops?:`), number(counts, `interrupted=(\d+)`), number(counts, `shortened=(\d+)`))
			end(t.cmd)
		}
	}
}

package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"pmprof/internal/testproc"
	"pmprof/stacks"
	"pmprof/stacks/recording"
)

// reportServer imitates a database of 100 threads. At any time about 5 of them are busy, each in
// one of 2,000 stacks of 10 to 40 frames, and the others sleep in one of 4.
type reportServer struct {
	random *rand.Rand
	stacks []*stacks.Stack
	round  stacks.Round
}

func newReportServer() *reportServer {
	s := &reportServer{random: rand.New(rand.NewPCG(1, 1))}
	var table stacks.Table
	for range 2004 {
		var stack *stacks.Stack
		for depth := range 10 + s.random.IntN(31) {
			n := 100*depth + s.random.IntN(1+depth/2)
			stack = table.Push(stack, table.Frame(stacks.Frame{
				Name: fmt.Sprintf("Stage%d::run_step%d", depth, n), Module: "/usr/sbin/db", File: fmt.Sprintf("/src/db/stage%d.cc", depth), Line: n + 1,
			}))
		}
		s.stacks = append(s.stacks, stack)
	}
	for i := range 100 {
		s.round.Samples = append(s.round.Samples, stacks.Sample{Thread: &stacks.Thread{PID: 100, TID: 100 + i, Name: "worker"}, Count: 1})
	}
	return s
}

func (s *reportServer) next() stacks.Round {
	s.round.Time += time.Second/198 + time.Duration(s.random.Int64N(int64(time.Second/99)))
	for i := range s.round.Samples {
		sample := &s.round.Samples[i]
		sample.Stack, sample.Activity = s.stacks[i%4], stacks.WaitingActivity
		if s.random.IntN(20) == 0 {
			sample.Stack, sample.Activity = s.stacks[4+s.random.IntN(2000)], stacks.RunningActivity
		}
	}
	return s.round
}

// reportLargeDump writes the server's stacks as gdb would, with arguments that never repeat.
func reportLargeDump(b *testing.B, megabytes int) string {
	file, err := os.Create(filepath.Join(b.TempDir(), "dump.txt"))
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	w, server := bufio.NewWriter(file), newReportServer()
	for size := 0; size < megabytes*1e6; {
		for i, sample := range server.next().Samples {
			n, _ := fmt.Fprintf(w, "\nThread %d (Thread 0x7f703e41e%03x (LWP %d) \"worker\"):\n", i+1, i, sample.Thread.TID)
			size += n
			for s := sample.Stack; s != nil; s = s.Parent() {
				f := s.Leaf()
				n, _ = fmt.Fprintf(w, "#%-2d 0x000056060f%06x in %s (this=0x7f70%08x, flags=<optimized out>) at %s:%d\n",
					sample.Stack.Depth()-s.Depth(), 64*f.Line, f.Name, server.random.Uint32(), f.File, f.Line)
				size += n
			}
		}
	}
	if err := w.Flush(); err != nil {
		b.Fatal(err)
	}
	return file.Name()
}

// reportSeconds returns each command's best time of several runs, taken in turns.
func reportSeconds(b *testing.B, runs int, commands ...[]string) []float64 {
	best := make([]float64, len(commands))
	for run := range runs {
		for i, words := range commands {
			start := time.Now()
			if err := exec.Command(words[0], words[1:]...).Run(); err != nil {
				b.Fatal(words, err)
			}
			if seconds := time.Since(start).Seconds(); run == 0 || seconds < best[i] {
				best[i] = seconds
			}
		}
	}
	return best
}

// reportPeakMB asks GNU time, since a child that Go starts inherits the peak of this process.
func reportPeakMB(b *testing.B, path string) float64 {
	out, err := exec.Command("time", "-f", "%M", testproc.Pmprof(b), "report", path, "-o", os.DevNull).CombinedOutput()
	kilobytes, parseErr := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	if err != nil || parseErr != nil {
		b.Fatalf("GNU time (Debian's package time): %v: %s", err, out)
	}
	return math.Round(kilobytes * 1024 / 1e6)
}

func BenchmarkReportAgainstPtPmp(b *testing.B) {
	dump := reportLargeDump(b, 100)
	for b.Loop() {
		seconds := reportSeconds(b, 5, []string{"pt-pmp", dump}, []string{testproc.Pmprof(b), "report", "-f", "pt-pmp", dump})
		b.ReportMetric(seconds[0]/seconds[1], "x-faster")
		b.ReportMetric(100/seconds[1], "MB/s")
	}
}

// BenchmarkReportTenTimesTheInput has about three times the distinct stacks in its larger file.
func BenchmarkReportTenTimesTheInput(b *testing.B) {
	small, large, pmprof := reportLargeDump(b, 50), reportLargeDump(b, 500), testproc.Pmprof(b)
	for b.Loop() {
		seconds := reportSeconds(b, 3, []string{pmprof, "report", small}, []string{pmprof, "report", large})
		smallPeak, largePeak := reportPeakMB(b, small), reportPeakMB(b, large)
		b.ReportMetric(seconds[1]/seconds[0], "x-time")
		b.ReportMetric(largePeak/smallPeak, "x-memory")
		b.ReportMetric(largePeak, "peak-MB")
	}
}

func BenchmarkReportPureRule(b *testing.B) {
	dump, pmprof := reportLargeDump(b, 100), testproc.Pmprof(b)
	rule := reportFile(b, "pure.lua", `pure = true; function stack(s) return s:from("^Stage3::") end`)
	for b.Loop() {
		seconds := reportSeconds(b, 7, []string{pmprof, "report", dump}, []string{pmprof, "report", dump, "-s", rule})
		b.ReportMetric(100*(seconds[1]/seconds[0]-1), "%-added")
	}
}

// BenchmarkReportAnHour records the server for an hour at 99 Hz, and reads that back.
func BenchmarkReportAnHour(b *testing.B) {
	const roundsPerFlush = 99 / 2 // as --save does it
	for b.Loop() {
		path, server := filepath.Join(b.TempDir(), "hour.pmprof"), newReportServer()
		var file bytes.Buffer
		w, err := recording.NewWriter(&file, pipelineInfo(0))
		for i := 0; i < 3600*99 && err == nil; i++ {
			err = w.Add(server.next())
			if i%roundsPerFlush == 0 {
				_ = w.Flush(pipelineInfo(i))
			}
		}
		if err == nil {
			err = errors.Join(w.Close(pipelineInfo(3600*99)), os.WriteFile(path, file.Bytes(), 0o600))
		}
		if err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(float64(len(reportContent(b, path)))/1e6, "MB")
		b.ReportMetric(reportSeconds(b, 1, []string{testproc.Pmprof(b), "report", path})[0], "s-to-report")
	}
}

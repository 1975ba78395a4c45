package perfscript

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/lines"
)

func readRounds(text string) ([]stacks.Round, stacks.Info, error) {
	var all []stacks.Round
	info, err := Read(strings.NewReader(text), func(round stacks.Round) error {
		all = append(all, stacks.Round{Time: round.Time, Samples: slices.Clone(round.Samples)})
		return nil
	})
	return all, info, err
}

// describe returns "root@module;inlined*@module:line".
func describe(s *stacks.Stack) string {
	var frames []string
	for _, f := range s.Frames() {
		text := f.Text()
		if f.Inlined {
			text += "*"
		}
		if f.Name != "" && f.Module != "" && !f.Kernel {
			text += "@" + f.ModuleName()
		}
		if f.File != "" {
			text += ":" + f.Source()
		}
		frames = append(frames, text)
	}
	return strings.Join(frames, ";")
}

// summary returns a line for each sample: "name/pid/tid: its stack | its kernel stack".
func summary(text string) (string, error) {
	all, _, err := readRounds(text)
	var out []string
	for _, round := range all {
		for _, s := range round.Samples {
			line := fmt.Sprintf("%s/%d/%d: %s", s.Thread.Name, s.Thread.PID, s.Thread.TID, describe(s.Stack))
			if s.Kernel != nil {
				line += " | " + describe(s.Kernel)
			}
			out = append(out, line)
		}
	}
	return strings.Join(out, "\n"), err
}

var specimens = []struct{ name, text, want string }{
	{"the kernel and its modules", `dd 7 [001] 1.000000:     250000 cycles:P:
	             7d8 conntrack+0x7f ([nf_conntrack])
	          8c3453 tcp_sendmsg+0x1 (/usr/lib/debug/boot/vmlinux-6.1)
	ffffffff8100013e [unknown] ([unknown])
	             9a0 [unknown] ([vdso])
	           f7a0c [unknown] (/opt/my app/db (deleted))
	ffffffffffffffff [unknown] ([unknown])

swapper     0 [000] 1.000100:     250000 cycles:P:
	ffffffff8103ce3b default_idle+0xb ([kernel.kallsyms])
`, "dd/0/7: [unknown];[db];[vdso] | [unknown]_[k];tcp_sendmsg_[k];conntrack_[k]\nswapper/0/0:  | default_idle_[k]"},

	{"inlined frames", `app 7/8 1.000000: cpu-clock:
	            1282 step+0x32 (inlined)
	            1282 _ZN4Pool4workEv+0x32 (/opt/app)
	           27304 __libc_start_main_impl+0x84 (inlined)
	            1150 _start+0x20 (/opt/app)
`, "app/7/8: _start@app;__libc_start_main_impl;Pool::work@app;step*@app"},

	{"source lines", `app 8 1.000000: cpu-clock:
	ffffffff817d0bb7 vfs_read ([kernel.kallsyms])
  [kernel.kallsyms][ffffffff817d0bb7]
	            1282 step
  a b.cc:7 (inlined)
	            1282 work (/opt/app)
  a.cc:8
	            1150 _start (/opt/app)
  ??:0
`, "app/0/8: _start@app;work@app:a.cc:8;step*@app:a b.cc:7 | vfs_read_[k]"},

	{"no call chains", `               b 7   1.000000:   10101010 cpu-clock:pppH:  ffffffff81d0c375 _copy_to_iter+0x95 ([kernel.kallsyms])
          a b 12 8   1.010000:   10101010 cpu-clock:pppH:      55bb104e1237 std::function<void (int)>::operator()+0x17 (/opt/b)
`, "b/0/7:  | _copy_to_iter_[k]\na b 12/0/8: std::function<void (int)>::operator()@b"},

	{"a header, other records, and an empty chain", `# ========
# cmdline : /usr/bin/perf record -g
#
app 7 [001] 1.000000: PERF_RECORD_COMM exec: app:7/7
app 7 [001] 1.000001: sched:sched_switch: prev_comm=app prev_pid=7 ==> next_comm=rcu
	            10ef main+0x4f (/opt/app)

app 7 [001] 1.000002: PERF_RECORD_SWITCH OUT preempt
:-1    -1 [001] 1.000003: sched:sched_switch: prev_comm=app prev_pid=7 ==> next_comm=rcu
`, "app/0/7: main@app\n:-1/0/0: [no frames]"},

	{"code made at run time, on two kinds of core", `java 7 1.000000: 5 cpu_core/cycles/P:
	    7f722d142778 Server::run->Queue::take (/tmp/perf-7.map)

java 8 1.000000: 5 cpu_atom/cycles/P:
	            10ef A::operator->+0x4f (/opt/app)
`, "java/0/7: Server::run@perf-7.map;Queue::take*@perf-7.map\njava/0/8: A::operator->@app"},
}

func TestSpecimens(t *testing.T) {
	for _, c := range specimens {
		for _, newline := range []string{"\n", "\r\n", "\r", "  \n\n"} {
			text := strings.ReplaceAll(c.text, "\n", newline)
			if got, err := summary(text); got != c.want || err != nil || !Matches([]byte(text)) {
				t.Errorf("%s, with %q: %v\ngot  %s\nwant %s", c.name, newline, err, got, c.want)
			}
		}
	}
}

// TestAnyChoiceOfFields writes samples with perf's own widths and a random choice of its fields.
func TestAnyChoiceOfFields(t *testing.T) {
	names := []string{"dd", "cc1", "a b 12", "tmux: server", "kworker/u8:2", "V8 Worker", "[x] 1.5", "K"}
	symbols := []string{"main", "add", "M<int, int>::spin", "operator new", "main.(*T).Run", "f(int) const", "(anonymous namespace)::g"}
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		has := map[string]bool{}
		for _, name := range strings.Fields("pid cpu misc tod time period event symoff dso") {
			has[name] = random.IntN(3) > 0
		}
		field := func(name, text string) string {
			if has[name] && (has["time"] || name != "misc" && name != "tod") && (has["event"] || has["time"] || name != "period") {
				return text
			}
			return ""
		}
		var text string
		var want []string
		for i := range 3 {
			name, pid := names[random.IntN(len(names))], 0
			ids := fmt.Sprintf("%5d ", 70+i)
			if has["pid"] {
				ids, pid = fmt.Sprintf("%5d/%-5d ", 7, 70+i), 7
			}
			text += name + " " + ids + field("cpu", "[003] ") + field("misc", "U     ") + field("tod", "2026-01-31 12:00:00.461181 ") +
				field("time", fmt.Sprintf("%5d.000123: ", i)) + field("period", fmt.Sprintf("%10d ", 250000)) + field("event", "cycles:u: ") + "\n"
			var table stacks.Table
			var frames []*stacks.Frame
			for depth := range 1 + random.IntN(4) {
				symbol := symbols[random.IntN(len(symbols))]
				text += fmt.Sprintf("\t%16x %s%s%s\n", 0x1000+depth, symbol, field("symoff", "+0x1f"), field("dso", " (/opt/my app/db)"))
				frames = slices.Insert(frames, 0, &stacks.Frame{Name: symbol, Module: field("dso", "/opt/my app/db")})
			}
			text += "\n"
			want = append(want, fmt.Sprintf("%s/%d/%d: %s", name, pid, 70+i, describe(table.Stack(frames...))))
		}
		if got, err := summary(text); got != strings.Join(want, "\n") || err != nil || !Matches([]byte(text)) {
			t.Fatalf("%v\n%sgot\n%s\nwant\n%s", err, text, got, strings.Join(want, "\n"))
		}
	}
}

// sampleText returns a sample with the one frame "main".
func sampleText(tid int, at time.Duration, period int, event string) string {
	return fmt.Sprintf("app %d %.6f: %d %s:\n\t            10ef main+0x4f (/opt/app)\n\n", tid, 100+at.Seconds(), period, event)
}

func TestWhatIsLeftOutIsReported(t *testing.T) {
	const frame = "\t            1150 _start+0x20 (/opt/app)\n"
	whole := sampleText(7, 0, 1, "cycles")
	for _, c := range []struct{ text, want, warning string }{
		{"Tuesday's profile\n\n" + whole, "main@app", `1 line was not understood, line 1: "Tuesday's profile"`},
		{frame + "\n" + whole, "main@app", `line 1: "1150 _start`},
		{whole + frame, "main@app", `line 4: "1150 _start`},
		{whole[:len(whole)-1] + "Warning: lost 3 chunks\n" + frame, "_start@app;main@app", `line 3: "Warning`},
		{whole[:len(whole)-1] + frame[:21], "[frames omitted];main@app", `line 3: "1150 _st"`},
		{whole[:len(whole)-1] + frame[:34], "[frames omitted];main@app", `line 3: "1150 _start+0x20 (/op"`},
		{whole + sampleText(7, 1, 1, "page-faults") + sampleText(7, 2, 1, "cs") + sampleText(7, 3, 1, "cs"), "main@app",
			"only the samples of cycles (1) were read, and not those of page-faults (1), cs (2)"},
	} {
		got, err := summary(c.text)
		if warning, _ := errors.AsType[stacks.ReadWarning](err); got != "app/0/7: "+c.want || !strings.Contains(string(warning), c.warning) {
			t.Errorf("%q: got %q, %v", c.text, got, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"app 7 1.000000: cycles:\napp 7 2.000000: cycles:\n":                                     "use perf record -g",
		"app 7 1.000000: cycles:\n" + strings.Repeat("\t               1 f\n", lines.MaxDepth+1): "deeper than the limit",
	} {
		_, err := summary(text)
		if _, warned := errors.AsType[stacks.ReadWarning](err); warned || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for _, text := range []string{"dead 12\nadd;beef 3\n", "7 a:\tb", "Dear all,\n  add more (later)\n", "                dead 12\n"} {
		if Matches([]byte(text)) {
			t.Errorf("%q was taken for perf's", text)
		}
	}
}

func TestSamplesWeighByTheirPeriod(t *testing.T) {
	all, _, _ := readRounds(sampleText(7, 0, 100, "page-faults") + sampleText(8, 0, 300, "page-faults"))
	if s := all[0].Samples; s[0].Count != 0.5 || s[1].Count != 1.5 || s[0].State() != stacks.Unknown {
		t.Errorf("got %+v", s)
	}
}

// Two threads are busy for five intervals, at different moments in each. After a pause, one runs again.
func TestRoundsShowWhoRanWhen(t *testing.T) {
	const interval = 10 * time.Millisecond
	for _, event := range []string{"cpu-clock:u", "cycles:P"} {
		text := "# reference time: 2026-01-31 12:00:00.5 = 1769860800.500000 (TOD) = 99.500000000 (monotonic)\n"
		for i := range time.Duration(5) {
			text += sampleText(7, i*interval, int(interval), event) + sampleText(8, i*interval+interval/3, int(interval), event)
		}
		all, info, err := readRounds(text + sampleText(7, 8*interval, int(interval), event))
		got := ""
		for _, round := range all {
			got += fmt.Sprintf("%d@%d ", len(round.Samples), round.Time.Round(time.Millisecond)/interval)
		}
		if got != "2@0 2@1 2@2 2@3 2@4 0@5 0@6 0@7 1@8 " || err != nil {
			t.Errorf("%s: got %s, %v", event, got, err)
		}
		if !info.Start.Equal(time.Unix(1769860801, 0)) || info.Duration != 9*interval || info.Rounds != 9 || all[0].Samples[0].Activity != stacks.OnCPU {
			t.Errorf("%s: got %+v", event, info)
		}
	}
}

func TestSamplesBeyondTheLookaheadAllCount(t *testing.T) {
	var text strings.Builder
	for i := range lookahead + 10 {
		text.WriteString(sampleText(7, time.Duration(i)*time.Millisecond, 1e6, "cpu-clock"))
	}
	if all, info, err := readRounds(text.String()); len(all) != lookahead+10 || info.Samples != lookahead+10 || err != nil {
		t.Errorf("%d rounds, %+v, %v", len(all), info, err)
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range specimens {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		Matches([]byte(text))
		all, info, _ := readRounds(text)
		samples := 0
		for _, round := range all {
			for _, s := range round.Samples {
				samples++
				if s.Stack == nil && s.Kernel == nil || !(s.Count > 0) || math.IsInf(s.Count, 0) || round.Time < 0 {
					t.Errorf("%+v at %v", s, round.Time)
				}
			}
		}
		if samples != info.Samples {
			t.Errorf("%d samples, but the info says %d", samples, info.Samples)
		}
	})
}

package backtrace

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"pmprof/stacks"
)

var seeds = flag.Int("seeds", 60, "how many random dumps each property is tried on")

// secret is in every argument's value, and so must never be in a frame.
const secret = "SECRET"

var (
	randomNames = []string{
		"poll", "at", "main.(*Server).Serve", "operator new", "Pool::operator bool() const", "Pool::operator()", "Pool::operator=",
		"std::map<int, std::pair<char const*, int> >::insert", "std::function<void (int)>::operator()(int) const",
		"unsigned long ns::sum<int, (Mode)2>(int const&, bool (*)(int))", "(anonymous namespace)::run(Job*)", "bool operator< <Key>(Key, Key)",
		"non-virtual thunk to Pool::wait()", "vtable for Pool", "<core::Map<I, F> as core::Iterator<Item = u8>>::fold", "call<fn() -> u8>",
		"main::{lambda(int, char)#1}::operator()(int, char) const", "work(int) [clone .cold]", "Pool::name[abi:cxx11]() const", "",
	}
	randomValues = []string{
		secret, "<optimized out>", "...", `0x55 "` + secret + ` (open"`, `0x55 "a) at ` + secret + `.c:3 "`, `0x55 "\"b) from /` + secret + `.so"`,
		`0x55 "see #77 ` + secret + ` (a=1) now"`, `40 '('`, `34 '"'`, `39 '\''`, "{a = 1, " + secret + " = {b = 2}}", "0x55 <" + secret + "(int, char)>",
		"<error reading variable: Can't read " + secret + ">", "std::vector of length 1, capacity 1 = {" + secret + "}",
	}
	randomModules = []string{"/lib/libc.so.6", "/opt/my app/libx.so", "/usr/lib/libstdc++.so.6.0.30"}
	randomFiles   = []string{"a.c", "../src/pool.cc", "/home/my src/b.rs"}
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomArguments(random *rand.Rand) string {
	var list []string
	for i := range random.IntN(4) {
		list = append(list, fmt.Sprintf("%s%d=%s", pick(random, "a", "from", "n@entry"), i, pick(random, randomValues...)))
	}
	return strings.Join(list, ", ")
}

// A layout writes a heading, and a frame after its address. It clears what it does not print of the frame.
type layout struct {
	name, heading, number string
	firstNumber           int
	frame                 func(random *rand.Rand, f *stacks.Frame) string
}

func gdbFrame(mark, unnamed, beforeLibrary string) func(*rand.Rand, *stacks.Frame) string {
	return func(random *rand.Rand, f *stacks.Frame) string {
		start := mark + "in " + cmp.Or(f.Name, unnamed)
		switch {
		case f.Name != "" && random.IntN(2) == 0:
			f.Module = ""
			return fmt.Sprintf("%s (%s) at %s:%d", start, randomArguments(random), f.File, f.Line)
		case random.IntN(4) == 0:
			*f = stacks.Frame{Name: f.Name}
			return start + " ()"
		}
		f.File, f.Line = "", 0
		return fmt.Sprintf("%s () %s %s", start, beforeLibrary, f.Module)
	}
}

func coredumpFrame(offset string) func(*rand.Rand, *stacks.Frame) string {
	return func(random *rand.Rand, f *stacks.Frame) string {
		symbol := pick(random, [2]string{"n/a", ""}, [2]string{"poll", "poll"}, [2]string{"_ZN4Pool4waitEv", "Pool::wait()"},
			[2]string{"_ZNKSt8functionIFviEEclEi@@V_1", "std::function<void (int)>::operator()(int) const@@V_1"},
			[2]string{"_RNvCs1234_3app5serve", "app::serve"})
		*f = stacks.Frame{Name: symbol[1], Module: pick(random, "mysqld", "libc.so.6")}
		return fmt.Sprintf("%s (%s%s)", symbol[0], f.Module, offset)
	}
}

const gdbHeading = `Thread 3 (Thread 0x7f70 (LWP %d) "a b"):`

var layouts = []layout{
	{"gdb", gdbHeading, "#%-2d", 0, gdbFrame("", "??", "from")},
	{"gdb on arm64", gdbHeading, "#%-2d", 0, gdbFrame("[PAC] ", "??", "from")},
	{"a frame filter", gdbHeading, "#%-2d", 0, gdbFrame("", "???", "at")},
	{"a frame filter without names", gdbHeading, "#%-2d", 0, gdbFrame("", "", "at")},
	{"coredumpctl", "Stack trace of thread %d:", "#%-2d", 0, coredumpFrame(" + 0x1f")},
	{"coredumpctl without offsets", "Stack trace of thread %d:", "#%-2d", 0, coredumpFrame("")},
	{"quickstack", "Thread 3 (LWP %d), a b:", "#%02d ", 1, func(_ *rand.Rand, f *stacks.Frame) string {
		f.Name, f.Module = cmp.Or(f.Name, "main"), ""
		return fmt.Sprintf("in %s () from %s:%d", f.Name, f.File, f.Line)
	}},
	{"eu-stack", "TID %d:", "#%-2d", 0, func(_ *rand.Rand, f *stacks.Frame) string {
		f.File, f.Line = "", 0
		return fmt.Sprintf("- 1 %s - %s", f.Name, f.Module)
	}},
}

// randomDump returns the lines of a dump, and the samples in it as readFrames gives them.
func randomDump(random *rand.Rand, l layout) (text []string, want string) {
	for tid := 100; tid < 103; tid++ {
		text = append(text, fmt.Sprintf(l.heading, tid))
		want += fmt.Sprintf("%d:\n", tid)
		for depth := range 1 + random.IntN(5) {
			f := stacks.Frame{Name: pick(random, randomNames...), Module: pick(random, randomModules...), File: pick(random, randomFiles...), Line: 12}
			text = append(text, fmt.Sprintf(l.number+" 0x%016x %s", l.firstNumber+depth, 0x7f00+depth, l.frame(random, &f)))
			want += describe(&f)
		}
	}
	return text, want
}

func describe(f *stacks.Frame) string {
	return fmt.Sprintf("  %q %q %q:%d\n", f.Name, f.Module, f.File, f.Line)
}

func readFrames(text []string) (string, error) {
	var got string
	_, err := Read(strings.NewReader(strings.Join(text, "\n")), func(round stacks.Round) error {
		for _, sample := range round.Samples {
			got += fmt.Sprintf("%d:\n", sample.Thread.TID)
			for s := sample.Stack; s != nil; s = s.Parent() {
				got += describe(s.Leaf())
			}
		}
		return nil
	})
	return got, err
}

// wrapped breaks the lines at random spaces. With keepFirst, the first line stays whole.
func wrapped(random *rand.Rand, text []string, keepFirst bool) (out []string) {
	oneIn, indent := pick(random, 1, 3, 10), pick(random, "", " ", "    ")
	for i, line := range text {
		part := ""
		for j, word := range strings.Fields(line) {
			switch {
			case j == 0:
				part = word
			case random.IntN(oneIn) == 0 && (i > 0 || !keepFirst):
				out, part = append(out, part), indent+word
			default:
				part += " " + word
			}
		}
		out = append(out, part)
	}
	return out
}

// prefixed puts a prefix of one kind, which may vary, before every line.
func prefixed(random *rand.Rand, text []string) (out []string) {
	kind := random.IntN(9)
	for i, line := range text {
		n := pick(random, 1, 9, 10, 12345)
		out = append(out, []string{
			"> ", "> > ", "+", "        ",
			fmt.Sprintf("%6d\t", i+1),
			fmt.Sprintf("2026-01-02T03:04:05.%dZ %s ", n, pick(random, "[INFO]", "[WARN]")),
			fmt.Sprintf("%s %2d 03:04:05 db1 start.sh[%d]: ", pick(random, "Jan", "Feb"), n%31, n),
			fmt.Sprintf("[%5d.000001] systemd-coredump[200]: ", n),
			fmt.Sprintf("2026/01/02 03:04:05 [alert] %d#%d: ", n, n),
		}[kind]+line)
	}
	return out
}

func forEachDump(t *testing.T, check func(t *testing.T, random *rand.Rand, text []string, want string)) {
	for _, l := range layouts {
		t.Run(l.name, func(t *testing.T) {
			for seed := 0; seed < *seeds && !t.Failed(); seed++ {
				random := rand.New(rand.NewPCG(uint64(seed), 0))
				text, want := randomDump(random, l)
				check(t, random, text, want)
			}
		})
	}
}

func TestDumpsSurviveMailAndLogs(t *testing.T) {
	forEachDump(t, func(t *testing.T, random *rand.Rand, text []string, want string) {
		for trip, passed := range map[string][]string{
			"as it is":               text,
			"wrapped":                wrapped(random, text, false),
			"prefixed":               prefixed(random, text),
			"prefixed twice":         prefixed(random, prefixed(random, text)),
			"wrapped, then prefixed": prefixed(random, wrapped(random, text, true)),
			"escaped by syslog":      {"Jan  2 03:04:05 db1 app[7]: " + strings.Join(text, "#012")},
		} {
			file := strings.Join(passed, "\n")
			if got, err := readFrames(passed); got != want || err != nil || !Matches([]byte(file)) {
				t.Fatalf("%s: %v\n%s\ngot\n%swant\n%s", trip, err, file, got, want)
			}
		}
	})
}

func TestLogLinesBetweenFramesAreCounted(t *testing.T) {
	noise := []string{"12:00:01 [Note] retry #2 failed (code=5)", "at least it is up", "from the log of today", "Thanks, and good luck"}
	forEachDump(t, func(t *testing.T, random *rand.Rand, text []string, want string) {
		var noisy []string
		for _, line := range text {
			noisy = append(noisy, line, pick(random, noise...))
		}
		got, err := readFrames(noisy)
		if got != want || !strings.HasPrefix(fmt.Sprint(err), fmt.Sprintf("%d lines were not understood; the first is line 2", len(text))) {
			t.Fatalf("%v\n%s\ngot\n%swant\n%s", err, strings.Join(noisy, "\n"), got, want)
		}
	})
}

func TestNoValueGetsIntoAFrame(t *testing.T) {
	forEachDump(t, func(t *testing.T, random *rand.Rand, text []string, _ string) {
		// Cut a line short, or lose one of the lines of a wrapped dump.
		cut := append([]string(nil), text...)
		at := random.IntN(len(cut))
		cut[at] = cut[at][:random.IntN(len(cut[at]))]
		holed := wrapped(random, text, false)
		holed[random.IntN(len(holed))] = ""
		for _, damaged := range [][]string{cut, holed} {
			got, _ := readFrames(damaged)
			for line := range strings.Lines(got) {
				if name, _, _ := strings.Cut(line, `" "`); strings.Contains(name, secret) {
					t.Fatalf("%s\ngave %s", strings.Join(damaged, "\n"), line)
				}
			}
		}
	})
}

func TestAFramePartlyUnderstoodIsReported(t *testing.T) {
	const lost = "[frames omitted]"
	for frame, want := range map[string]string{
		"0x02 in serve (fd=3, why=0x55 \"a":      "serve",
		"0x02 in serve (fd=3) at /src/ser":       "serve",
		"0x02 in serve () at":                    "serve",
		"0x02 in serve (fd=3) and more":          "serve",
		"0x02 in ser":                            lost,
		"0x02 in Map<int, ":                      lost,
		"0x02 in":                                lost,
		"0x02 [XYZ] in serve (fd=3) at a.c:1":    lost,
		"0x02 in fd=3, ms=100) at a.c:1":         lost,
		"0x02 in serve /src/a.c:12:3":            lost,
		"0x02 in 12:00:01 [Note] started (id=5)": lost,
	} {
		for _, below := range []struct{ text, root string }{{"", ""}, {"\n#2  0x03 in main ()", "main;"}} {
			got, _, err := summary("#0  0x01 in poll ()\n#1  " + frame + below.text)
			warning, _ := errors.AsType[stacks.ReadWarning](err)
			if got != "/0: "+below.root+want+";poll" || !strings.HasPrefix(string(warning), `1 line was not understood, line 2: "#1  0x02 `) {
				t.Errorf("%s: got %q, %v", frame, got, err)
			}
		}
	}
}

package backtrace

import (
	"math/rand/v2"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	text, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, text)
	}
	return string(text)
}

func TestRealTools(t *testing.T) {
	pid := strconv.Itoa(testproc.Start(t, testproc.Build(t, "testdata/parked.cc", "-O0")).PID)
	const (
		nested = "construct_tree@parked.cc:30;avoid_lock@parked.cc:26;Map<int, int>::insert@parked.cc:22*;Pair::operator()@parked.cc:16;park@"
		signal = ";[signal handler];handler@parked.cc:34;park@"
	)
	expect := func(t *testing.T, text string, samples int, parts ...string) {
		t.Helper()
		got, info, err := summary(text)
		if err != nil || info.Samples != samples || !Matches([]byte(text)) {
			t.Errorf("%d samples, %v", info.Samples, err)
		}
		for _, part := range parts {
			if !strings.Contains(got, part) {
				t.Errorf("no %q in\n%s\nfrom\n%s", part, got, text)
			}
		}
	}

	// gdb wraps lines and prints colours only when it is not in batch mode, so one session reads a pipe.
	sessions := [][]string{
		{"thread apply all bt"},
		{"thread apply all bt full"},
		{"set print pretty", "set print frame-arguments all", "thread apply all bt full"},
		{"set width 40", "thread 3", "bt", "thread 2", "bt full", "thread 1", "bt"},
		{"set width 0", "bt", "thread apply all bt"},
		{"source testdata/filter.py", "thread apply all bt"},
	}
	gdb := exec.Command(testproc.GDB(), "-nx", "-q", "-iex", "set debuginfod enabled off", "-p", pid)
	script := "set confirm off\n"
	for _, commands := range sessions {
		script += "echo ====\\n\n" + strings.Join(commands, "\n") + "\n"
	}
	gdb.Stdin = strings.NewReader(script + "echo ====\\n\ndetach\n")
	texts := strings.Split(output(t, gdb), "====\n")
	for i, commands := range sessions[:3] {
		t.Run(commands[0], func(t *testing.T) { expect(t, texts[i+1], 3, nested, signal, `a "(b) 1/`, "parked/"+pid+": ") })
	}
	t.Run("wrapped", func(t *testing.T) { expect(t, texts[4], 3, nested, signal) })

	t.Run("bt before all threads", func(t *testing.T) { expect(t, texts[5], 3, nested, signal) })
	t.Run("a frame filter", func(t *testing.T) { expect(t, texts[6], 3, "avoid_lock@parked.cc:26;", "park@parked.cc:11;@libc.so.6") })
	t.Run("mailed", func(t *testing.T) {
		want, _, _ := summary(texts[1])
		dump := strings.Split(strings.TrimSpace(strings.TrimPrefix(texts[1], "(gdb)")), "\n")
		for seed := range uint64(*seeds) {
			random := rand.New(rand.NewPCG(seed, 0))
			mailed := strings.Join(prefixed(random, wrapped(random, dump, true)), "\n")
			if got, _, err := summary(mailed); got != want || err != nil {
				t.Fatalf("%v\n%s\ngot  %s\nwant %s", err, mailed, got, want)
			}
		}
	})

	t.Run("eu-stack", func(t *testing.T) {
		expect(t, output(t, exec.Command("eu-stack", "-p", pid)), 3, "construct_tree;avoid_lock;Pair::operator();park;", "/"+pid+": ")
		expect(t, output(t, exec.Command("eu-stack", "-v", "-b", "-p", pid)), 3, "construct_tree@parked.cc:30;avoid_lock@parked.cc:26;")
	})
}

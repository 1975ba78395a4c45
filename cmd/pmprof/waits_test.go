package main

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

// awaitOutput runs pmprof until what it prints matches, since the threads take a moment to get stuck.
func awaitOutput(t *testing.T, pattern string, args ...string) (got result) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Log(got.stdout, got.stderr)
		}
	}()
	testproc.Eventually(t, "the output matches "+pattern, func() bool {
		got = run(t, args...)
		return regexp.MustCompile(pattern).MatchString(got.stdout)
	})
	return got
}

func TestBlameAndBlockersFindTheHolderInARecording(t *testing.T) {
	p := testproc.Start(t, testproc.Build(t, filepath.Join(testproc.Root(), "examples/lock-contention/target/shop.c")))
	saved := filepath.Join(t.TempDir(), "shop.pmprof")
	live := run(t, "record", "-p", strconv.Itoa(p.PID), "-n", "500", "-F", "250", "--save", saved, "-s", "blame")
	underHolder := regexp.MustCompile(`^(clone|\[libc).*;write_audit_log;`)
	var all, blamed float64
	for _, line := range regexp.MustCompile(`(?m)^(.*) (\d+)$`).FindAllStringSubmatch(live.stdout, -1) {
		count, _ := strconv.ParseFloat(line[2], 64)
		all += count
		if underHolder.MatchString(line[1]) {
			blamed += count
		}
	}
	t.Logf("%.0f of %.0f samples are under the holder", blamed, all)
	if all == 0 || blamed < 0.9*all {
		t.Errorf("too little is under the holder:\n%s%s", live.stdout, live.stderr)
	}
	if again := run(t, "report", saved, "-s", "blame"); again.stdout != live.stdout {
		t.Errorf("the recording gives\n%s\nin place of\n%s", again.stdout, live.stdout)
	}
	// The kernel engine knows the holder of so short a wait as its waker, and the snapshot engine as its owner.
	const first = `^== worker-\d \(\d+\) holds up .*\nHolder +It is the (owner|waker).*\n.*sync_disk.*\n( .*\n)*Held up .*waits for lock log_lock`
	expectRun(t, run(t, "report", saved, "-f", "blockers"), 0, first, ``)
	expectRun(t, run(t, "report", saved, "--waits"), 0, `;write_audit_log;.*;\[lock log_lock\] \d+\n`, ``)
}

func TestLocksOfOtherLanguages(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "g++, rustc and Python")
	const python = "import threading\nlock = threading.Lock()\nlock.acquire()\nprint(flush=True)\nlock.acquire()"
	for name, c := range map[string]struct {
		command []string
		want    string
	}{
		"C++": {
			[]string{testproc.Build(t, filepath.Join(testproc.Root(), "scripts/testdata/waits.cc"))},
			`holds up 2 threads(?s:.*)waits for lock held, held by waits (?s:.*)waits for lock written, held by waits `,
		},
		"Rust": {
			[]string{testproc.Build(t, "testdata/locks.rs")},
			`\n\n1 thread, blocked: .*\n  waits for lock locks::LEDGER\n(?s:.*)1 thread, idle: .*\n  waits for condition locks::FILLED\n`,
		},
		"Python": {[]string{"/usr/bin/python3.11", "-c", python}, `\n\n1 thread, blocked: .*\n  waits for lock 0x\w+\n`},
	} {
		t.Run(name, func(t *testing.T) {
			awaitOutput(t, c.want, "dump", "-p", strconv.Itoa(testproc.Start(t, c.command[0], c.command[1:]...).PID))
		})
	}
}

func TestAnOpenTransactionInMariaDB(t *testing.T) {
	db := testproc.StartMariaDB(t)
	pid := strconv.Itoa(db.PID)
	start := func(cmd *exec.Cmd) *testproc.Process { return testproc.StartCommand(t, cmd) }
	open := start(db.Client())
	open.Ask("create table stock (item int primary key, amount int); insert into stock values (1, 1); begin; update stock set amount = 2; select 1;")
	awaitQuery := func(condition string) {
		testproc.Eventually(t, condition, func() bool {
			return open.Ask("select count(*) from information_schema.processlist where "+condition+";") == "1"
		})
	}
	start(db.Client("-e", "update stock set amount = 3"))
	awaitQuery("state = 'Updating'")
	start(db.Client("-e", "alter table stock add column price int"))
	awaitQuery("state like '%metadata lock'")

	const summary = `^== A lock with no known holder holds up 2 threads\nHolder +No owner is known, and the waits have not ended.*\n(.+\n)+\n`
	const blocked = `1 thread, blocked: .*\n  waits for .*\n(    .*\n)+\n`
	dump := awaitOutput(t, summary+blocked+blocked, "dump", "-p", pid).stdout
	groups := strings.Split(dump, "\n\n")
	if first := groups[1] + groups[2]; !strings.Contains(first, "mysql_update") || !strings.Contains(first, "mysql_alter_table") {
		t.Errorf("the dump does not start with the two statements:\n%s", dump)
	}
	if !regexp.MustCompile(`, idle: .*\n  waits in p?poll, with mariadb \(\d+\) at the other end\n(    .*\n)+    my_net_read_packet `).MatchString(dump) {
		t.Errorf("the open connection is not idle:\n%s", dump)
	}
	expectRun(t, run(t, "dump", "-p", pid, "-s", "locks", "-f", "folded"), 0, `(?m);mysql_alter_table;.* 1\n(.*\n)*.*;mysql_update;.* 1\n`, ``)
}

package main

import (
	"bufio"
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pmprof/internal/testproc"
)

var stallCount = flag.Int("stalls", 0, "have TestPileUps stage so many stalls on each of three servers, in place of two on MariaDB")

// stalledServer is a database server, and how to stage a pile-up on it.
type stalledServer struct {
	pid     int
	rule    string
	connect func(testing.TB) *testproc.Session
	// ownThread is the query for the id of the thread that serves the session.
	ownThread string
	// waiting is the query for how many sessions wait for a lock.
	waiting string
}

// watcher is a running pmprof watch.
type watcher struct {
	t     *testing.T
	lines chan string
}

func startWatcher(t *testing.T, args ...string) watcher {
	cmd := exec.Command(testproc.Pmprof(t), append([]string{"watch", "--dir", t.TempDir()}, args...)...)
	stderr, err := cmd.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	testproc.StartCommand(t, cmd).Ends()
	w := watcher{t, make(chan string, 100)}
	go func() {
		defer close(w.lines)
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			w.lines <- lines.Text()
		}
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		for line := range w.lines {
			t.Log(line)
		}
	})
	w.await("watching")
	return w
}

// await returns the match of the next line of the log that has one.
func (w watcher) await(pattern string) []string {
	w.t.Helper()
	for deadline := time.After(time.Minute); ; {
		select {
		case line, open := <-w.lines:
			if match := regexp.MustCompile(pattern).FindStringSubmatch(line); match != nil {
				return match
			}
			if w.t.Log(line); !open {
				w.t.Fatalf("the watch ended before it logged %q", pattern)
			}
		case <-deadline:
			w.t.Fatalf("the watch did not log %q", pattern)
		}
	}
}

const mysqlWaiting = "select count(*) from information_schema.processlist where state = 'updating' or state like '%metadata lock'"

func TestPileUps(t *testing.T) {
	testproc.SkipIfShort(t, "root and database servers")
	t.Run("MariaDB", func(t *testing.T) {
		db := testproc.StartMariaDB(t)
		stagePileUps(t, stalledServer{db.PID, "mysql", db.Session, "select tid from information_schema.processlist where id = connection_id()", mysqlWaiting})
	})
	if *stallCount == 0 {
		return
	}
	t.Run("PostgreSQL", func(t *testing.T) {
		// With so short a time, each waiter is woken once by a timer, to look for a deadlock.
		db := testproc.StartPostgres(t, "deadlock_timeout=200ms", "fsync=off")
		stagePileUps(t, stalledServer{db.PID, "postgres", db.Session, "select pg_backend_pid()", "select count(*) from pg_locks where not granted"})
	})
	t.Run("MySQL", func(t *testing.T) {
		db := testproc.StartMySQL(t, "8.4", "--performance-schema=on")
		stagePileUps(t, stalledServer{db.PID, "mysql", db.Session, "select thread_os_id from performance_schema.threads where processlist_id = connection_id()", mysqlWaiting})
	})
}

// stagePileUps stages a pile-up on a row and one on a table's definition in turns, each time with other sessions in each part.
func stagePileUps(t *testing.T, server stalledServer) {
	const innocents, waiters = 3, 4
	sessions, threads := make([]*testproc.Session, 1+innocents+waiters), map[*testproc.Session]string{}
	for i := range sessions {
		sessions[i] = server.connect(t)
		threads[sessions[i]] = sessions[i].Run(server.ownThread)
	}
	asker := server.connect(t)
	asker.Run("create table stock (item int primary key, amount int); create table notes (id int primary key, seen int);" +
		"insert into stock values (1, 0); insert into notes values (0, 0), (1, 0), (2, 0)")
	w := startWatcher(t, "-p", strconv.Itoa(server.pid), "--children", "-s", server.rule, "--engine", "kernel",
		"--when", fmt.Sprint("locked >= ", waiters), "--for", "300ms", "--before", "1s", "--after", "0")

	random, right := rand.New(rand.NewPCG(1, 2)), 0
	stalls := cmp.Or(*stallCount, 2)
	for n := range stalls {
		random.Shuffle(len(sessions), func(i, j int) { sessions[i], sessions[j] = sessions[j], sessions[i] })
		holder, others, queue := sessions[0], sessions[1:1+innocents], sessions[1+innocents:]
		for i, innocent := range others {
			innocent.Run(fmt.Sprint("begin; update notes set seen = seen + 1 where id = ", i))
		}
		holder.Run("begin; update stock set amount = 0 where item = 1")
		first := "update stock set amount = amount + 1 where item = 1"
		if n%2 == 1 {
			first = fmt.Sprintf("alter table stock add column extra%d int", n)
		}
		queue[0].Send(first)
		testproc.Eventually(t, "the first statement waits", func() bool { return asker.Run(server.waiting) != "0" })
		for _, waiter := range queue[1:] {
			waiter.Send("update stock set amount = amount + 1 where item = 1")
		}
		recording := w.await(`incident saved .*: (\S+\.pmprof); it will be completed`)[1]
		screen := firstScreen(t, recording, server.rule)
		for _, suspect := range sessions[:1+innocents] {
			if !regexp.MustCompile(`(?s)no waker yet.*Suspects.*\(` + threads[suspect] + `\): `).MatchString(screen) {
				t.Errorf("stall %d: %s is no suspect in\n%s", n, threads[suspect], screen)
			}
		}

		others[0].Run("commit")
		holder.Send("commit")
		others[1].Send("commit")
		for _, waiter := range queue {
			waiter.Wait()
		}
		others[2].Run("commit")
		w.await("incident completed")
		screen = firstScreen(t, recording, server.rule)
		if n < 2 {
			t.Log("\n" + screen)
		}
		named := regexp.MustCompile(`(?m)^== .* holds up `).FindAllString(screen, -1)
		story := `(?is)\(` + threads[holder] + `\) holds up 4 threads\nHolder +It is the waker.*\[idle in transaction\].*Held up .*` + first[:11]
		if len(named) == 1 && regexp.MustCompile(story).MatchString(screen) {
			right++
		} else {
			t.Errorf("stall %d: the holder is %s, but the first screen is\n%s", n, threads[holder], screen)
		}
		time.Sleep(600 * time.Millisecond) // The condition must have cleared before it can trigger again.
	}
	t.Logf("%d of %d stalls name the holder and nobody else", right, stalls)
}

// firstScreen returns the story with which the report of an incident starts, as far as it fits 24 lines.
func firstScreen(t *testing.T, recording, rule string) string {
	t.Helper()
	got := run(t, "report", recording, "-s", rule, "-f", "blockers")
	story, _, _ := strings.Cut(got.stdout, "\nIn the whole recording")
	lines := strings.SplitAfter(story+got.stderr, "\n")
	return strings.Join(lines[:min(len(lines), 24)], "")
}

package waits_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"pmprof/driver"
	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// peerWaits has a pattern for each thread of peers.c, over "CLASS KIND OBJECT with PEER".
var peerWaits = map[string]string{
	"asks":           "blocked socket 127.0.0.1:PORT with server",
	"asks_again":     "blocked socket 127.0.0.1:PORT with server",
	"asks_in_poll":   "blocked poll 127.0.0.1:PORT with server",
	"asks_among":     "blocked poll 127.0.0.1:PORT with server",
	"asks_in_select": "blocked poll 127.0.0.1:PORT with server",
	"asks_in_epoll":  "blocked poll 127.0.0.1:PORT with server",
	"unaccepted":     `blocked socket 127.0.0.1:\d+ with server`,
	"asks_worker":    "blocked poll worker.sock with worker",
	"answered":       "idle socket 127.0.0.1:PORT with server",
	"pooled":         "idle poll",
	"serves":         `idle socket 127.0.0.1:\d+ with server`,
	"reads_pipe":     `idle pipe pipe:\[\d+\] with server`,
	"reads_fifo":     "idle pipe /.*/fifo with server",
	"fills_pipe":     `blocked poll pipe:\[\d+\] with server`,
	"poll_out":       `blocked poll socket:\[\d+\]`,
	"select_out":     `blocked poll socket:\[\d+\]`,
	"epoll_out":      `blocked poll socket:\[\d+\]`,
}

// wrongPeers returns the threads of a round that do not match their pattern.
func wrongPeers(round stacks.Round, port string) map[string]string {
	var classifier waiting.Classifier
	got := map[string]string{}
	for _, s := range round.Samples {
		if s.Wait == nil {
			continue
		}
		text := fmt.Sprint(classifier.Class(&s), " ", waiting.Subject(s.Wait))
		if s.Wait.Peer != 0 {
			status, _ := proc.ReadStatus(s.Wait.Peer)
			text += " with " + status.Name
		}
		got[s.Thread.Name] = text
	}
	wrong := map[string]string{}
	for name, pattern := range peerWaits {
		if !regexp.MustCompile("^" + strings.ReplaceAll(pattern, "PORT", port) + "$").MatchString(got[name]) {
			wrong[name] = got[name]
		}
	}
	return wrong
}

func TestPeersAndWhatIsAwaited(t *testing.T) {
	p := testproc.StartCommand(t, exec.Command(testproc.Build(t, "testdata/peers.c"), t.TempDir()))
	port := p.Line()
	// While the threads get to their places, their waits must come right without any of them running again.
	sampler, err := driver.Open(driver.Options{PIDs: []int{p.PID}, Rate: 20, Duration: 30 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	allRight := errors.New("all right")
	var wrong map[string]string
	err = sampler.Run(context.Background(), func(round stacks.Round) error {
		if wrong = wrongPeers(round, port); len(wrong) == 0 {
			return allRight
		}
		return nil
	})
	sampler.Close()
	if !errors.Is(err, allRight) {
		t.Fatalf("%v, with these waits wrong: %q", err, wrong)
	}
	for _, engine := range []driver.Engine{driver.Auto, driver.Snapshot} {
		eachRound(t, driver.Options{PIDs: []int{p.PID}, Engine: engine, Rounds: 1}, func(round stacks.Round) {
			for name, got := range wrongPeers(round, port) {
				t.Errorf("%s engine, %s: got %q, want %q", engine, name, got, peerWaits[name])
			}
		})
	}
}

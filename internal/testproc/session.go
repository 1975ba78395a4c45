package testproc

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// Session is a connection to a database server that stays open, and so can keep a transaction open.
type Session struct {
	client *Process
}

// startSession starts a command-line client that reads statements from its input, prints each result at once,
// and ends at the first error.
func startSession(t testing.TB, client *exec.Cmd) *Session {
	t.Helper()
	s := &Session{client: StartCommand(t, client)}
	s.client.Ends()
	s.Wait()
	return s
}

// Send starts a statement, and does not wait for it.
func (s *Session) Send(statement string) {
	s.client.t.Helper()
	_, err := fmt.Fprintf(s.client.stdin, "%s;\n", statement)
	check(s.client.t, err)
}

// Wait returns the output of the statements that were sent, once they have all ended. It sends the server nothing.
func (s *Session) Wait() string {
	s.client.t.Helper()
	const marker = "end of results"
	var output []string
	// Both psql and mariadb run a shell command after \!.
	for line := s.client.Ask(`\! echo ` + marker); line != marker; line = s.client.Line() {
		output = append(output, line)
	}
	return strings.Join(output, "\n")
}

// Run runs a statement to its end, and returns its output.
func (s *Session) Run(statement string) string {
	s.client.t.Helper()
	s.Send(statement)
	return s.Wait()
}

package mi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

var (
	// ErrClosed means that gdb has ended, or closed its pipes.
	ErrClosed = errors.New("gdb ended")
	// ErrTimeout means that gdb did not answer before the deadline.
	ErrTimeout = errors.New("gdb does not answer")
)

// Error is gdb's refusal of a command. gdb goes on working after one.
type Error struct {
	Message string
}

func (e *Error) Error() string { return "gdb: " + e.Message }

// Client sends commands to one gdb and matches the replies by token. It may be used from any
// goroutine.
type Client struct {
	done chan struct{}
	// wake tells the writing goroutine that unsent has commands.
	wake chan struct{}

	mu      sync.Mutex
	token   int // that of the latest command
	unsent  []byte
	waiting map[int]chan reply // by token
}

type reply struct {
	record Record
	err    error
}

// NewClient reads gdb's output from r until it ends, and writes commands to w. Every record but
// replies and console text goes to notify, in order, on the reading goroutine: notify must not
// block, because a gdb whose output is not read holds its process. Lines that are not records
// are skipped.
func NewClient(r io.Reader, w io.Writer, notify func(Record)) *Client {
	c := &Client{done: make(chan struct{}), wake: make(chan struct{}, 1), waiting: map[int]chan reply{}}
	go c.read(r, notify)
	go c.write(w)
	return c
}

// Done is closed once gdb's output has ended and all of it was handed on.
func (c *Client) Done() <-chan struct{} { return c.done }

// Do sends a command and waits for its reply.
func (c *Client) Do(timeout time.Duration, command string) (Record, error) {
	return c.Send(command).Wait(timeout)
}

// Pending is a command whose reply has not been taken yet.
type Pending struct {
	client  *Client
	command string
	reply   chan reply
}

// Send queues a command and returns at once, even if gdb has stopped reading. gdb runs commands in
// order, so several may be sent before the first is waited for, and a reply need not be taken.
func (c *Client) Send(command string) Pending {
	p := Pending{c, command, make(chan reply, 1)}
	if strings.ContainsAny(command, "\n\r\x00") {
		p.reply <- reply{err: fmt.Errorf("gdb command %q holds a line break", command)}
		return p
	}
	c.mu.Lock()
	c.token++
	c.waiting[c.token] = p.reply
	c.unsent = fmt.Appendf(c.unsent, "%d%s\n", c.token, command)
	c.mu.Unlock()
	select {
	case c.wake <- struct{}{}:
	default:
	}
	return p
}

// Wait returns the reply. The error is an *Error, or wraps ErrClosed or ErrTimeout; after a
// timeout Wait may be called again.
func (p Pending) Wait(timeout time.Duration) (Record, error) {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	var cause error
	select {
	case r := <-p.reply:
		return r.record, r.err
	case <-p.client.done:
		cause = ErrClosed
	case <-timer.C:
		cause = ErrTimeout
	}
	// A select picks at random among the cases that are ready, so the reply may be there too.
	select {
	case r := <-p.reply:
		return r.record, r.err
	default:
		verb, _, _ := strings.Cut(p.command, " ")
		return Record{}, fmt.Errorf("%w (in %s)", cause, verb)
	}
}

func (c *Client) write(w io.Writer) {
	for {
		select {
		case <-c.done:
			return
		case <-c.wake:
		}
		c.mu.Lock()
		commands := c.unsent
		c.unsent = nil
		c.mu.Unlock()
		if _, err := w.Write(commands); err != nil {
			return // whoever waits for a reply learns of this when gdb's output ends, or from its timeout
		}
	}
}

func (c *Client) read(r io.Reader, notify func(Record)) {
	defer close(c.done)
	var console strings.Builder
	lines := bufio.NewReaderSize(r, 1<<16)
	for {
		line, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		if strings.HasPrefix(line, "(gdb)") {
			continue
		}
		record, err := Parse(line)
		switch {
		case record.Kind == Result:
			record.Text = console.String()
			console.Reset()
			c.answer(record, err)
		case err != nil: // the line is no record
		case record.Kind == Console:
			console.WriteString(record.Text)
		default:
			if record.Kind == Exec {
				console.Reset() // the text so far told of this event, and belongs to no command
			}
			if notify != nil {
				notify(record)
			}
		}
	}
}

// answer hands a reply to the command that has its token.
func (c *Client) answer(record Record, err error) {
	if err == nil && record.Class == "error" {
		err = &Error{record.Str("msg")}
	}
	c.mu.Lock()
	waiter := c.waiting[record.Token]
	delete(c.waiting, record.Token)
	c.mu.Unlock()
	if waiter != nil {
		waiter <- reply{record, err}
	}
}

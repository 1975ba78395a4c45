// Package scripts runs Lua rules over rounds of stacks. It is the only package that knows Lua;
// docs/lua.md describes what a rule sees.
package scripts

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"pmprof/scripts/internal/lua51"
	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// Rules is a chain of rules for labelled stacks. Any goroutine may use it.
type Rules struct {
	watch    *lua51.Watch
	args     map[string]string
	captures []stacks.Capture
	// builtinValues names the captures that built-in rules have declared.
	builtinValues []string
	reporter      *rule
	// stderr gets warnings, and what rules print outside report.
	stderr io.Writer
	// patience is how long one call of a hook, or the top of a script, may take.
	patience time.Duration

	mu    sync.Mutex
	chain []*rule
	// triggered is what OnTrigger has set, or nil.
	triggered func(reason string)
	// dropped is the weight of the samples that rules have dropped.
	dropped float64
	// start is when the rounds' times count from, or zero.
	start time.Time
	// rounds counts the calls of Apply.
	rounds     int
	classifier waiting.Classifier
}

// Load runs the top of each rule, in order. A name with "/" or ".lua" in it is a file, and any
// other is a built-in rule. Each rule gets the args as its table "args".
func Load(names []string, args map[string]string) (*Rules, error) {
	r := &Rules{stderr: os.Stderr, patience: 3 * time.Second}
	if err := r.load(names, args); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Rules) load(names []string, args map[string]string) error {
	r.watch, r.args = lua51.NewWatch(), args
	for _, name := range names {
		source, err := readSource(name)
		if err == nil {
			err = r.add(name, source)
		}
		if err != nil {
			r.Close()
			return fmt.Errorf("load rule: %w", err)
		}
	}
	return nil
}

// Again loads the same rules once more, from the text that they had at Load. What they print is dropped.
func (r *Rules) Again() (*Rules, error) {
	again := &Rules{watch: lua51.NewWatch(), args: r.args, stderr: io.Discard, patience: r.patience}
	for _, each := range r.chain {
		if err := again.add(each.name, each.source); err != nil {
			again.Close()
			return nil, fmt.Errorf("load rule: %w", err)
		}
	}
	return again, nil
}

func (r *Rules) add(name, source string) error {
	added, err := newRule(r, name, source, r.args)
	if err != nil {
		return err
	}
	if cmp.Or(added.frame, added.stack, added.report) == nil && !added.captures {
		fmt.Fprint(r.stderr, printable("pmprof: the rule "+name+" does nothing: it has no global function frame, stack or report"))
	}
	if added.report != nil {
		if r.reporter != nil {
			return fmt.Errorf("both %s and %s define report; use one of them", r.reporter.name, name)
		}
		r.reporter = added
	}
	r.chain = append(r.chain, added)
	return nil
}

// IsFile reports whether the name of a rule is that of a file, and not of a built-in rule.
func IsFile(name string) bool { return strings.Contains(name, "/") || strings.Contains(name, ".lua") }

func readSource(name string) (string, error) {
	if !IsFile(name) {
		source, err := Source(name)
		if err != nil {
			return "", fmt.Errorf("%w; the name of a file needs a / or .lua in it", err)
		}
		return source, nil
	}
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	source, err := io.ReadAll(io.LimitReader(text, lua51.MaxSource+1))
	return string(source), err
}

// Apply passes the samples through the rules. An error names the script and the line, and leaves
// in the round the samples that had passed every rule.
func (r *Rules) Apply(round *stacks.Round) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.chain) == 0 {
		return nil
	}
	var failure error
	if cause := r.watch.Take(); cause != nil {
		failure = fmt.Errorf("%s %w", r.chain[0].position(), cause)
		round.Samples = round.Samples[:0]
	}
	r.rounds++
	var holders waiting.Holders
	for _, rule := range r.chain {
		holders = r.classifier.HoldersOf(round.Samples, holders)
		failure = cmp.Or(failure, rule.apply(round, holders))
	}
	if failure != nil {
		return fmt.Errorf("run rule: %w", failure)
	}
	return nil
}

// SetStart says when the times of the rounds that follow count from, which gives rules s.clock.
func (r *Rules) SetStart(start time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.start = start
}

// Captures returns what the rules declared with capture.
func (r *Rules) Captures() []stacks.Capture { return slices.Clone(r.captures) }

// Interrupt makes the running or next Apply or report fail with the cause. The one after that runs
// as usual, so that what was sampled can still be reported.
func (r *Rules) Interrupt(cause error) { r.watch.Interrupt(cmp.Or(cause, context.Canceled)) }

// Close releases the rules. They must not be used afterwards.
func (r *Rules) Close() { r.watch.Close() }

// printable ends a line, and makes it safe for a terminal, since rules print names from the target.
func printable(line string) string { return stacks.PrintableLines(line) + "\n" }

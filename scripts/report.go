package scripts

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	lua "github.com/yuin/gopher-lua"

	"pmprof/stacks"
)

const (
	// A report may take so many times as long as another hook, and a little more for each row.
	reportPatience = 3
	patiencePerRow = time.Millisecond
	maxReportBytes = 256 << 20
)

// Reporter returns a new writer whose output is what the report hook prints, or nil if no rule
// defines one.
func (r *Rules) Reporter() stacks.Writer {
	if r.reporter == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return &reporter{rules: r, counts: map[*stacks.Stack]*row{}, droppedBefore: r.dropped}
}

type reporter struct {
	rules         *Rules
	counts        map[*stacks.Stack]*row
	seen          []*row
	droppedBefore float64
}

type row struct {
	stack  *stacks.Stack
	labels []string
	count  float64
}

func (w *reporter) Add(round stacks.Round) {
	for _, s := range round.Samples {
		known := w.counts[s.Stack]
		if known == nil {
			known = &row{stack: s.Stack}
			w.counts[s.Stack], w.seen = known, append(w.seen, known)
		}
		known.count += s.Count
	}
}

// rows merges the stacks that have the same labels, and puts the largest first.
func (w *reporter) rows() []row {
	all := make([]row, len(w.seen))
	for i, seen := range w.seen {
		all[i] = row{seen.stack, seen.stack.Labels(), seen.count}
	}
	slices.SortStableFunc(all, func(a, b row) int { return slices.Compare(a.labels, b.labels) })
	merged := all[:0]
	for _, next := range all {
		if last := len(merged) - 1; last >= 0 && slices.Equal(merged[last].labels, next.labels) {
			merged[last].count += next.count
		} else {
			merged = append(merged, next)
		}
	}
	slices.SortStableFunc(merged, func(a, b row) int { return cmp.Compare(b.count, a.count) })
	return merged
}

// Write writes nothing if the hook fails.
func (w *reporter) Write(out io.Writer, info stacks.Info) error {
	text, err := w.run(info)
	if err != nil {
		return fmt.Errorf("run rule: %w", err)
	}
	_, err = out.Write(text)
	return err
}

// run gathers what the hook prints, so that a slow reader does not use up the hook's time.
func (w *reporter) run(info stacks.Info) ([]byte, error) {
	merged := w.rows()
	w.rules.mu.Lock()
	defer w.rules.mu.Unlock()
	r := w.rules.reporter
	rows, samples := r.vm.L.NewTable(), 0.0
	for i, row := range merged {
		rows.RawSetInt(i+1, r.newRow(row))
		samples += row.count
	}
	run := r.vm.L.NewTable()
	run.RawSetString("samples", lua.LNumber(samples))
	run.RawSetString("dropped", lua.LNumber(w.rules.dropped-w.droppedBefore))
	run.RawSetString("seconds", lua.LNumber(info.Duration.Seconds()))

	var text bytes.Buffer
	defer func(usual func(string) error) { r.vm.Print = usual }(r.vm.Print)
	r.vm.Print = func(line string) error {
		if text.Len()+len(line) > maxReportBytes {
			return fmt.Errorf("report printed more than %d MiB", maxReportBytes>>20)
		}
		text.WriteString(printable(line))
		return nil
	}
	limit := reportPatience*w.rules.patience + time.Duration(len(merged))*patiencePerRow
	_, err := r.vm.Call(r.report, limit, rows, run)
	return text.Bytes(), err
}

func (r *rule) newRow(row row) *lua.LTable {
	frames := make([]*frame, 0, row.stack.Depth())
	for _, f := range row.stack.Frames() {
		frames = append(frames, r.intern(*f))
	}
	t := r.newList(frames, nil)
	t.RawSetString("count", lua.LNumber(row.count))
	return t
}

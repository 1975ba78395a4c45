package scripts

import (
	"bytes"
	"fmt"
	"io"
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
	return &reporter{rules: r, droppedBefore: r.dropped}
}

type reporter struct {
	stacks.Profile
	rules         *Rules
	droppedBefore float64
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
	merged := w.Rows()
	w.rules.mu.Lock()
	defer w.rules.mu.Unlock()
	r := w.rules.reporter
	rows := r.vm.State.NewTable()
	for i, row := range merged {
		rows.RawSetInt(i+1, r.newRow(row))
	}
	run := r.vm.State.NewTable()
	run.RawSetString("samples", lua.LNumber(w.Total()))
	run.RawSetString("dropped", lua.LNumber(w.rules.dropped-w.droppedBefore))
	run.RawSetString("seconds", lua.LNumber(info.Duration.Seconds()))
	run.RawSetString("start", unixTime(info.Start, 0))
	if info.Rate > 0 {
		run.RawSetString("rate", lua.LNumber(info.Rate))
	}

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

func (r *rule) newRow(row stacks.Row) *lua.LTable {
	frames := make([]*frame, len(row.Labels))
	for i, label := range row.Labels {
		frames[i] = r.intern(stacks.Frame{Label: label})
	}
	t := r.newList(frames, nil)
	t.RawSetString("count", lua.LNumber(row.Count))
	return t
}

package formats

import (
	"encoding/json"
	"io"

	"pmprof/stacks"
	"pmprof/stacks/redact"
)

const maxTitles = 1 << 12

// jsonSample is a line of the format jsonl. Its keys are the names that Lua rules know, and what a rule would
// see as nil is null, so that every line has the same columns.
type jsonSample struct {
	Round   int               `json:"round"`
	Time    float64           `json:"time"`
	Clock   *float64          `json:"clock"`
	PID     int               `json:"pid"`
	TID     int               `json:"tid"`
	Process string            `json:"process"`
	Title   string            `json:"title"`
	Thread  string            `json:"thread"`
	Running *bool             `json:"running"`
	State   *string           `json:"state"`
	Wait    *jsonWait         `json:"wait"`
	Vars    map[string]string `json:"vars"`
	Count   float64           `json:"count"`
	*jsonCall
	Stack []string `json:"stack"`
}

type jsonWait struct {
	Kind       string  `json:"kind"`
	Call       string  `json:"call"`
	Object     string  `json:"object"`
	Owner      *int    `json:"owner"`
	OwnerName  *string `json:"owner_name"`
	Deadlocked bool    `json:"deadlocked"`
	Peer       int     `json:"peer,omitempty"`
}

// jsonCall holds the keys that only a traced call has.
type jsonCall struct {
	Depth    int     `json:"depth"`
	Duration float64 `json:"duration"`
	Returned *string `json:"returned"`
}

func streamJSONL(w io.Writer, info stacks.Info) func(stacks.Round) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	rounds := 0
	var titles stacks.Cache[string, string] // An older release may have recorded a password.
	return func(round stacks.Round) error {
		rounds++
		clock := float64(info.Start.Add(round.Time).UnixMicro()) / 1e6
		for i := range round.Samples {
			line := newJSONSample(&round.Samples[i])
			line.Title = titles.Load(line.Title, redact.Line, maxTitles)
			line.Round = rounds
			line.Time = round.Time.Seconds()
			line.Clock = nullUnless(!info.Start.IsZero(), clock)
			if err := encoder.Encode(line); err != nil {
				return err
			}
		}
		return nil
	}
}

func newJSONSample(s *stacks.Sample) *jsonSample {
	line := &jsonSample{
		PID: s.Thread.PID, TID: s.Thread.TID, Process: s.Thread.Process, Title: s.Thread.Title, Thread: s.Thread.Name,
		Running: nullUnless(s.State() != stacks.Unknown, s.State() == stacks.Running),
		State:   nullUnless(s.Activity.Exact(), s.Activity.String()),
		Vars:    s.Vars, Count: s.Count, Stack: s.Stack.Labels(),
	}
	if line.Vars == nil {
		line.Vars = map[string]string{}
	}
	if wait := s.Wait; wait != nil {
		line.Wait = &jsonWait{
			Kind: string(wait.Kind), Call: wait.Call, Object: wait.Object, Deadlocked: wait.Deadlocked, Peer: wait.Peer,
			Owner: nullUnless(wait.Owner != 0, wait.Owner), OwnerName: nullUnless(wait.Owner != 0, wait.OwnerName),
		}
	}
	if call := s.Call; call != nil {
		line.jsonCall = &jsonCall{Depth: call.Depth, Duration: call.Duration.Seconds(), Returned: nullUnless(call.Returned, call.Value)}
	}
	return line
}

func nullUnless[T any](known bool, value T) *T {
	if !known {
		return nil
	}
	return &value
}

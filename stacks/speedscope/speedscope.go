// Package speedscope writes the speedscope viewer's own format: a sampled profile for each thread,
// in time order and weighted in samples.
package speedscope

import (
	"encoding/json"
	"io"

	"pmprof/stacks"
	"pmprof/stacks/internal/timeline"
)

// schema is how speedscope recognises its format, whatever the file is called.
const schema = "https://www.speedscope.app/file-format-schema.json"

type file struct {
	Schema   string    `json:"$schema"`
	Name     string    `json:"name,omitempty"`
	Exporter string    `json:"exporter"`
	Shared   shared    `json:"shared"`
	Profiles []profile `json:"profiles"`
}

// shared is the list of frames that all profiles refer to.
type shared struct {
	Frames []frame `json:"frames"`
}

// frames numbers the frames by their labels.
type frames struct {
	byLabel stacks.List[string, frame]
	byStack map[*stacks.Stack][]int
}

// frame stands for all frames with one label, whatever their lines, and so has no line of its own.
type frame struct {
	Name string `json:"name"`
	File string `json:"file,omitempty"`
}

type profile struct {
	Type       string    `json:"type"`
	Name       string    `json:"name"`
	Unit       string    `json:"unit"`
	StartValue float64   `json:"startValue"`
	EndValue   float64   `json:"endValue"`
	Samples    [][]int   `json:"samples"`
	Weights    []float64 `json:"weights"`
}

type writer struct{ timeline.Timeline }

// NewWriter returns a writer of speedscope files.
func NewWriter() stacks.Writer { return &writer{} }

func (w *writer) Write(out io.Writer, info stacks.Info) error {
	f := file{Schema: schema, Exporter: "pmprof", Profiles: []profile{}}
	all := frames{byStack: map[*stacks.Stack][]int{}}
	if len(info.Processes) > 0 {
		f.Name = info.Processes[0].Name
	}
	for _, track := range w.BusiestFirst() {
		p := profile{Type: "sampled", Name: timeline.Title(track.Thread), Unit: "none"}
		for _, run := range track.Runs {
			p.Samples = append(p.Samples, all.indexes(run.Stack))
			p.Weights = append(p.Weights, run.Total())
			p.EndValue += run.Total()
		}
		f.Profiles = append(f.Profiles, p)
	}
	f.Shared.Frames = append([]frame{}, all.byLabel.Values...)
	return json.NewEncoder(out).Encode(f)
}

// indexes returns the stack as places in Frames, root first.
func (s *frames) indexes(stack *stacks.Stack) []int {
	if known, ok := s.byStack[stack]; ok {
		return known
	}
	indexes := make([]int, 0, stack.Depth())
	for _, f := range stack.Frames() {
		at := s.byLabel.Index(f.Text(), func() frame { return frame{Name: f.Text(), File: f.File} })
		indexes = append(indexes, at)
	}
	s.byStack[stack] = indexes
	return indexes
}

package stacks

import (
	"cmp"
	"math"
	"slices"
)

// Profile is counts per list of labels. Its zero value is empty and ready.
type Profile struct {
	table  Table // of frames that have nothing but a label
	merged Cache[*Stack, *Stack]
	tally  Cache[*Stack, *float64] // by the stack of a sample
	counts Cache[*Stack, *float64] // by merged stack; it has no limit
	total  float64
}

// Row is a list of labels, root first, and the weight of the samples that had it.
type Row struct {
	Labels []string
	Count  float64
}

// Add counts the samples of a round.
func (p *Profile) Add(round Round) {
	var count *float64
	for i := range round.Samples {
		sample := &round.Samples[i]
		if i == 0 || sample.Stack != round.Samples[i-1].Stack {
			count = p.tally.Load(sample.Stack, p.counter, maxCached)
		}
		*count += sample.Count
		p.total += sample.Count
	}
}

func (p *Profile) counter(s *Stack) *float64 {
	return p.counts.Load(p.merge(s), func(*Stack) *float64 { return new(float64) }, math.MaxInt)
}

func (p *Profile) merge(s *Stack) *Stack {
	if s == nil {
		return nil
	}
	return p.merged.Load(s, func(s *Stack) *Stack {
		return p.table.Push(p.merge(s.parent), p.table.Frame(Frame{Label: s.frame.Text()}))
	}, maxCached)
}

// Total returns the weight of all samples.
func (p *Profile) Total() float64 { return p.total }

// Rows returns a new row for each distinct list of labels: the largest count first, and equal
// counts in the order of their labels.
func (p *Profile) Rows() []Row {
	rows := make([]Row, 0, len(p.counts))
	for s, count := range p.counts {
		rows = append(rows, Row{s.Labels(), *count})
	}
	slices.SortFunc(rows, func(a, b Row) int {
		if order := cmp.Compare(b.Count, a.Count); order != 0 {
			return order
		}
		return slices.Compare(a.Labels, b.Labels)
	})
	return rows
}

// Function is the weight of the samples that end in a label, and of those that hold it at least once.
type Function struct{ Self, Total float64 }

// Functions returns the weights of each label. A recursion counts once.
func (p *Profile) Functions() map[string]Function {
	functions := map[string]Function{}
	lastRow := map[string]*Row{}
	for _, row := range p.Rows() {
		for depth, label := range row.Labels {
			f := functions[label]
			if lastRow[label] != &row {
				lastRow[label] = &row
				f.Total += row.Count
			}
			if depth == len(row.Labels)-1 {
				f.Self += row.Count
			}
			functions[label] = f
		}
	}
	return functions
}

package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"

	"pmprof/stacks"
)

// Callers writes, for each function that matches Focus, the tree of the paths into it and the tree
// of those out of it. In a recursion they meet at the outermost call.
type Callers struct {
	Focus *regexp.Regexp
	Color bool

	profile stacks.Profile
	seen    map[*stacks.Stack]bool
	matches map[*stacks.Frame]bool
}

// Add counts a labelled round.
func (c *Callers) Add(round stacks.Round) {
	if c.seen == nil {
		c.seen = map[*stacks.Stack]bool{nil: true}
		c.matches = map[*stacks.Frame]bool{}
	}
	c.profile.Add(round)
	for _, sample := range round.Samples {
		for s := sample.Stack; !c.seen[s]; s = s.Parent() {
			c.seen[s] = true
			if _, judged := c.matches[s.Leaf()]; !judged {
				c.matches[s.Leaf()] = s.Leaf().Matches(c.Focus)
			}
		}
	}
}

// focused is a function that matches the focus, and the rows that have it.
type focused struct {
	label       string
	total, self float64
	calls       []call
}

// call is the outermost place of a function in a row.
type call struct {
	row   *stacks.Row
	depth int
}

// Write writes all that was added so far.
func (c *Callers) Write(w io.Writer, _ stacks.Info) error {
	functions, err := c.functions()
	if err != nil {
		return err
	}
	if len(functions) == 0 && c.profile.Total() > 0 {
		return fmt.Errorf("list callers: the filters and rules left no frame that matches '%s'", c.Focus)
	}
	p := newPage(w, c.Color)
	for i, f := range functions {
		if i > 0 {
			p.printf("\n")
		}
		p.heading("%s: %s, %s in itself", stacks.Printable(f.label), stacks.CountOf(f.total, "sample"), stacks.FormatCount(f.self))
		in, out := f.trees()
		writeSide(p, "called from:", in)
		writeSide(p, "calls:", out)
	}
	return p.flush()
}

func writeSide(p page, title string, root *node) {
	if len(root.children) > 0 {
		p.printf("%s\n", title)
		newTreePage(p, root).children(root, 0)
	}
}

// trees returns the paths into the function and those out of it. They are built for one function at
// a time, since the trees of all functions together grow with the square of a stack's depth.
func (f *focused) trees() (in, out *node) {
	in, out = new(node), new(node)
	for _, c := range f.calls {
		callers := slices.Clone(c.row.Labels[:c.depth])
		slices.Reverse(callers)
		in.add(callers, c.row.Count)
		out.add(c.row.Labels[c.depth+1:], c.row.Count)
	}
	return in, out
}

// maxLinesOfAStack limits the output: each function that matches shows the whole stack again.
const maxLinesOfAStack = 1_000_000

// functions returns the functions that match, the largest first.
func (c *Callers) functions() ([]*focused, error) {
	byLabel := map[string]*focused{}
	for frame, matches := range c.matches {
		if matches {
			byLabel[frame.Text()] = &focused{label: frame.Text()}
		}
	}
	for _, row := range c.profile.Rows() {
		matched := addCalls(byLabel, &row)
		if matched*len(row.Labels) > maxLinesOfAStack {
			return nil, fmt.Errorf("list callers: '%s' matches %d functions in one stack of %d frames, which is past the limit "+
				"of %d lines for a stack; narrow --focus, or use -f tree", c.Focus, matched, len(row.Labels), maxLinesOfAStack)
		}
	}
	return slices.SortedFunc(maps.Values(byLabel), func(a, b *focused) int {
		return cmp.Or(cmp.Compare(b.total, a.total), cmp.Compare(a.label, b.label))
	}), nil
}

// addCalls credits a row to the functions that are in it, and returns how many those are.
func addCalls(byLabel map[string]*focused, row *stacks.Row) (matched int) {
	for depth, label := range row.Labels {
		f := byLabel[label]
		if f == nil {
			continue
		}
		if depth == len(row.Labels)-1 {
			f.self += row.Count
		}
		if len(f.calls) == 0 || f.calls[len(f.calls)-1].row != row {
			f.calls = append(f.calls, call{row, depth})
			f.total += row.Count
			matched++
		}
	}
	return matched
}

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
		c.seen, c.matches = map[*stacks.Stack]bool{nil: true}, map[*stacks.Frame]bool{}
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

// paths are the ways into and out of one function.
type paths struct {
	label   string
	in, out node
	self    float64
	lastRow int
}

// Write writes all that was added so far.
func (c *Callers) Write(w io.Writer, _ stacks.Info) error {
	functions := c.paths()
	if len(functions) == 0 && c.profile.Total() > 0 {
		return fmt.Errorf("list callers: the filters and rules left no frame that matches '%s'", c.Focus)
	}
	p := newPage(w, c.Color)
	for i, f := range functions {
		if i > 0 {
			p.printf("\n")
		}
		p.heading("%s: %s, %s in itself", stacks.Printable(f.label), counted(f.in.total, "sample"), stacks.FormatCount(f.self))
		writeSide(p, "called from:", &f.in)
		writeSide(p, "calls:", &f.out)
	}
	return p.flush()
}

func writeSide(p page, title string, root *node) {
	if len(root.children) > 0 {
		p.printf("%s\n", title)
		newTreePage(p, root).children(root, 0)
	}
}

func (c *Callers) paths() []*paths {
	byLabel := map[string]*paths{}
	for frame, matches := range c.matches {
		if matches {
			byLabel[frame.Label] = &paths{label: frame.Label, lastRow: -1}
		}
	}
	for i, row := range c.profile.Rows() {
		for depth, label := range row.Labels {
			f := byLabel[label]
			if f != nil && depth == len(row.Labels)-1 {
				f.self += row.Count
			}
			if f != nil && f.lastRow != i {
				f.lastRow = i
				callers := slices.Clone(row.Labels[:depth])
				slices.Reverse(callers)
				f.in.add(callers, row.Count)
				f.out.add(row.Labels[depth+1:], row.Count)
			}
		}
	}
	return slices.SortedFunc(maps.Values(byLabel), func(a, b *paths) int {
		return cmp.Or(cmp.Compare(b.in.total, a.in.total), cmp.Compare(a.label, b.label))
	})
}

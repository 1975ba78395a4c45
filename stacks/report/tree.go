package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/fatih/color"

	"pmprof/stacks"
)

const (
	// smallBranch is the share of a tree below which a branch is not followed.
	smallBranch = 0.005
	// maxIndent is the depth from which a number takes the place of more indentation.
	maxIndent = 48
)

// Tree writes the call tree, with the samples in and under each call. Branches under 0.5% are
// summed into one line. Its zero value is ready.
type Tree struct {
	Color bool

	profile stacks.Profile
}

// Add counts a labelled round.
func (t *Tree) Add(round stacks.Round) { t.profile.Add(round) }

// Write writes all that was added so far.
func (t *Tree) Write(w io.Writer, _ stacks.Info) error {
	var root node
	for _, row := range t.profile.Rows() {
		root.add(row.Labels, row.Count)
	}
	if root.total == 0 {
		return nil
	}
	p := newTreePage(newPage(w, t.Color), &root)
	p.withSelf = true
	p.heading("%*s  %6s  %*s  %s", p.width, "total", "total%", p.width, "self", "function")
	p.children(&root, 0)
	return p.flush()
}

type node struct {
	label       string
	self, total float64
	children    map[string]*node
}

func (n *node) add(labels []string, count float64) {
	n.total += count
	for _, label := range labels {
		if n.children == nil {
			n.children = map[string]*node{}
		}
		if n.children[label] == nil {
			n.children[label] = &node{label: label}
		}
		n = n.children[label]
		n.total += count
	}
	n.self += count
}

// treePage writes the branches of one tree.
type treePage struct {
	page
	whole    float64
	width    int
	withSelf bool
}

func newTreePage(p page, root *node) treePage {
	return treePage{page: p, whole: root.total, width: max(len("total"), root.countWidth())}
}

func (n *node) countWidth() int {
	width := max(len(stacks.FormatCount(n.self)), len(stacks.FormatCount(n.total)))
	for _, child := range n.children {
		width = max(width, child.countWidth())
	}
	return width
}

func (p treePage) children(n *node, depth int) {
	var small, smallTotal float64
	for _, child := range slices.SortedFunc(maps.Values(n.children), func(a, b *node) int {
		return cmp.Or(cmp.Compare(b.total, a.total), cmp.Compare(a.label, b.label))
	}) {
		if child.total < smallBranch*p.whole {
			small, smallTotal = small+1, smallTotal+child.total
			continue
		}
		p.line(child.total, stacks.FormatCount(child.self), depth, stacks.Printable(child.label))
		p.children(child, depth+1)
	}
	if small > 0 {
		p.line(smallTotal, "-", depth, p.paint("["+stacks.CountOf(small, "small call")+"]", color.Faint))
	}
}

func (p treePage) line(total float64, self string, depth int, label string) {
	p.printf("%*s  %6s  ", p.width, stacks.FormatCount(total), percent(total, p.whole))
	if p.withSelf {
		p.printf("%*s  ", p.width, self)
	}
	if depth > maxIndent {
		label = fmt.Sprintf("%d: %s", depth, label)
	}
	p.printf("%s%s\n", strings.Repeat("  ", min(depth, maxIndent)), label)
}

package page

import (
	"cmp"
	"slices"

	"pmprof/stacks"
)

// tree merges stacks by their labels, as folded stacks do. Node 0 is the root of all.
type tree struct {
	nodes  []node
	edges  map[edge]int32
	labels numbering[string]
	// places holds every stack and every start of one, callers first. Place 0 is the empty stack.
	places  []place
	placeOf map[*stacks.Stack]int32
}

type edge struct{ parent, label int32 }

type node struct {
	edge
	// frame is one of the frames merged here; chooseFrames makes it the most sampled.
	frame *stacks.Frame
	mixed bool
}

type place struct {
	frame        *stacks.Frame
	parent, node int32
	count        float64
}

// numbering numbers values in order of appearance.
type numbering[T comparable] struct{ stacks.List[T, T] }

func (n *numbering[T]) number(value T) int32 {
	return int32(n.Index(value, func() T { return value }))
}

func newTree() *tree {
	root := &stacks.Frame{}
	return &tree{
		nodes:   []node{{frame: root}},
		edges:   map[edge]int32{},
		labels:  numbering[string]{stacks.List[string, string]{Values: []string{"all"}}}, // not in the index: a function may be called all
		places:  []place{{frame: root}},
		placeOf: map[*stacks.Stack]int32{nil: 0},
	}
}

// add counts a stack and returns its node.
func (t *tree) add(stack *stacks.Stack, count float64) int32 {
	at := t.place(stack)
	t.places[at].count += count
	return t.places[at].node
}

func (t *tree) place(stack *stacks.Stack) int32 {
	if at, ok := t.placeOf[stack]; ok {
		return at
	}
	parent, frame := t.place(stack.Parent()), stack.Leaf()
	key := edge{t.places[parent].node, t.labels.number(frame.Text())}
	id, ok := t.edges[key]
	if !ok {
		id = int32(len(t.nodes))
		t.edges[key] = id
		t.nodes = append(t.nodes, node{edge: key, frame: frame})
	} else if t.nodes[id].frame != frame {
		t.nodes[id].mixed = true
	}
	at := int32(len(t.places))
	t.places = append(t.places, place{frame: frame, parent: parent, node: id})
	t.placeOf[stack] = at
	return at
}

// chooseFrames is called once, after the last add.
func (t *tree) chooseFrames() {
	type candidate struct {
		node  int32
		frame *stacks.Frame
	}
	counts := map[candidate]float64{}
	for _, p := range slices.Backward(t.places[1:]) {
		t.places[p.parent].count += p.count
		if n := &t.nodes[p.node]; n.mixed {
			counts[candidate{p.node, p.frame}] += p.count
			if counts[candidate{p.node, p.frame}] > counts[candidate{p.node, n.frame}] {
				n.frame = p.frame
			}
		}
	}
}

// preorder returns the nodes with each before its callees, and those in alphabetical order.
func (t *tree) preorder() []int32 {
	callees := make([][]int32, len(t.nodes))
	for id := int32(1); int(id) < len(t.nodes); id++ {
		parent := t.nodes[id].parent
		callees[parent] = append(callees[parent], id)
	}
	order := make([]int32, 0, len(t.nodes))
	var visit func(id int32)
	visit = func(id int32) {
		order = append(order, id)
		slices.SortFunc(callees[id], func(a, b int32) int {
			return cmp.Compare(t.labels.Values[t.nodes[a].label], t.labels.Values[t.nodes[b].label])
		})
		for _, callee := range callees[id] {
			visit(callee)
		}
	}
	visit(0)
	return order
}

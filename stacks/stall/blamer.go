package stall

import (
	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// Blamer counts each waiter's time under the stack of the thread that holds it up. It follows the chains
// as Tally does, and has the roots of the rule "blame" for waiting that has no such stack.
type Blamer struct {
	Classifier *waiting.Classifier
	// HeldUp counts the samples that each thread has held up, by its id, and Total those of all waiters.
	HeldUp map[int]float64
	Total  float64

	table  stacks.Table
	rooted stacks.Cache[rootedStack, *stacks.Stack]
}

type rootedStack struct {
	root  string
	stack *stacks.Stack
}

// Blame returns a round with only the waiters' samples, each with its holder's stack.
func (b *Blamer) Blame(round stacks.Round) stacks.Round {
	if b.HeldUp == nil {
		b.HeldUp = map[int]float64{}
	}
	holders := b.Classifier.HoldersOf(round.Samples, waiting.Holders{})
	samples := round.Samples
	round.Samples = nil
	for i := range samples {
		if s := &samples[i]; s.Wait != nil && b.Classifier.HeldUp(s) {
			found := blameFor(b.Classifier, s, holders)
			if found.doing != nil || found.key.kind == Deadlock {
				b.HeldUp[found.last.Thread.TID] += s.Count
			}
			b.Total += s.Count
			blamed := *s
			blamed.Stack, blamed.Unfiltered = b.stackOf(found), s.WholeStack()
			round.Samples = append(round.Samples, blamed)
		}
	}
	return round
}

func (b *Blamer) stackOf(found blame) *stacks.Stack {
	switch kind := found.key.kind; {
	case found.doing != nil:
		return found.doing.Stack
	case kind == Held:
		return b.under("[owner not seen]", b.table.Stack(b.label(found.holder.String())))
	case kind == Deadlock:
		return b.under("[deadlock]", found.last.Stack)
	case kind == Handover:
		return b.under("[handover]", found.last.Stack)
	}
	return b.under("[owner unknown]", found.last.Stack)
}

func (b *Blamer) under(root string, stack *stacks.Stack) *stacks.Stack {
	return b.rooted.Load(rootedStack{root, stack}, func(rootedStack) *stacks.Stack {
		return b.table.Stack(append([]*stacks.Frame{b.label(root)}, stack.Frames()...)...)
	}, maxStacks)
}

func (b *Blamer) label(text string) *stacks.Frame { return b.table.Frame(stacks.Frame{Label: text}) }

package stacks

import (
	"cmp"
	"fmt"
	"path"
	"strings"
)

// Labeler is the stage that gives each frame its label. A frame that has one, as those of a folded
// file do, keeps it.
type Labeler struct {
	// FullNames keeps names whole; otherwise a label is the frame's ShortName.
	FullNames bool
	// Lines adds the place in the source: "parse (json.c:120)".
	Lines bool
	// Addresses labels a frame without a name "libz.so.1+0x4a10" in place of "[libz.so.1]".
	Addresses bool
	// KernelFrames moves the kernel's frames to the end of each stack, labelled as "vfs_read_[k]".
	KernelFrames bool
	// InterpreterFrames keeps an interpreter's own frames beside those of the program that it runs.
	InterpreterFrames bool

	table      Table
	frames     Cache[*Frame, *Frame]
	stacks     Cache[*Stack, *Stack]
	withKernel Cache[graft, *Stack]
}

// Apply labels the round's stacks.
func (l *Labeler) Apply(round *Round) {
	l.table.ForgetIfFull(maxCached)
	var last, labelled *Stack // The idle threads of a pool come one after another, with one stack.
	for i := range round.Samples {
		sample := &round.Samples[i]
		if sample.Stack != last {
			last, labelled = sample.Stack, l.stack(sample.Stack)
		}
		sample.Stack = labelled
		if l.KernelFrames && sample.Kernel != nil {
			sample.Stack = l.withKernel.Load(graft{sample.Stack, sample.Kernel}, l.addKernel, maxCached)
			sample.Kernel = nil
		}
	}
}

func (l *Labeler) stack(s *Stack) *Stack {
	if s == nil {
		return nil
	}
	return l.stacks.Load(s, func(s *Stack) *Stack {
		if s.frame.Interpreter && !l.InterpreterFrames {
			return l.stack(s.parent)
		}
		return l.table.Push(l.stack(s.parent), l.frames.Load(s.frame, l.frame, maxCached))
	}, maxCached)
}

func (l *Labeler) addKernel(g graft) *Stack {
	return l.table.pushAll(g.root, l.stack(g.stack).Frames())
}

func (l *Labeler) frame(f *Frame) *Frame {
	labelled := *f
	labelled.Address = 0 // Later stages have far fewer stacks to tell apart without it.
	if f.Label == "" {
		labelled.Label = l.label(f)
	}
	return l.table.Frame(labelled)
}

// Text returns the frame's label. For a frame that was never labelled, it returns the label that a
// Labeler would give it by default.
func (f *Frame) Text() string {
	if f.Label != "" {
		return f.Label
	}
	return new(Labeler).label(f)
}

func (l *Labeler) label(f *Frame) string {
	label := l.function(f)
	if l.Lines && f.File != "" {
		label += " (" + f.Source() + ")"
	}
	if f.Kernel {
		label += "_[k]" // flamegraph.pl colours the kernel's frames by this ending
	}
	return label
}

func (l *Labeler) function(f *Frame) string {
	switch {
	case f.Name != "" && l.FullNames:
		return f.Name
	case f.Name != "":
		return cmp.Or(f.ShortName(), f.Name)
	case f.Module == "":
		return "[unknown]"
	case l.Addresses && f.Offset != 0:
		return fmt.Sprintf("%s+%#x", f.ModuleName(), f.Offset)
	case strings.HasPrefix(f.Module, "["):
		return f.Module
	}
	return "[" + f.ModuleName() + "]"
}

// ModuleName returns the module without its folder, or "".
func (f *Frame) ModuleName() string {
	if f.Module == "" || f.Module[0] == '[' {
		return f.Module
	}
	return path.Base(strings.TrimSuffix(f.Module, " (deleted)"))
}

// Source returns the file, without its folder, and the line, as far as they are known: "json.c:120".
func (f *Frame) Source() string {
	switch {
	case f.File == "":
		return ""
	case f.Line == 0:
		return path.Base(f.File)
	}
	return fmt.Sprintf("%s:%d", path.Base(f.File), f.Line)
}

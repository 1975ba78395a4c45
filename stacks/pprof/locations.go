package pprof

import (
	"path"
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"pmprof/stacks"
)

// locations fills a profile's tables of locations, functions and mappings. Frames have no
// addresses, so every mapping says that it is symbolized already.
type locations struct {
	inlines   stacks.Table // interns a frame with those inlined into it, as the key of a location
	byInlines stacks.List[*stacks.Stack, *profile.Location]
	functions stacks.List[profile.Function, *profile.Function]
	mappings  stacks.List[[2]string, *profile.Mapping]
}

// of returns the stack's locations, leaf first.
func (l *locations) of(stack *stacks.Stack) []*profile.Location {
	var all []*profile.Location
	var inlines *stacks.Stack
	for ; stack != nil; stack = stack.Parent() {
		inlines = l.inlines.Push(inlines, stack.Leaf())
		// Filters and rules may have removed the frame that this one was inlined into.
		if !stack.Leaf().Inlined || stack.Parent() == nil || stack.Parent().Leaf().Module != stack.Leaf().Module {
			all = append(all, l.location(inlines))
			inlines = nil
		}
	}
	return all
}

// location takes its frames innermost first, as pprof lists lines.
func (l *locations) location(inlines *stacks.Stack) *profile.Location {
	return *l.byInlines.Get(inlines, func() *profile.Location {
		location := &profile.Location{ID: uint64(len(l.byInlines.Values) + 1), Mapping: l.mapping(inlines.Leaf())}
		for _, f := range inlines.Frames() {
			location.Line = append(location.Line, profile.Line{Function: l.function(f), Line: int64(f.Line)})
		}
		return location
	})
}

func (l *locations) function(f *stacks.Frame) *profile.Function {
	key := profile.Function{Name: valid(f.Text()), Filename: valid(f.File)}
	// pprof shortens a name that equals its system name, which would merge distinct templates.
	if f.Name != f.Text() {
		key.SystemName = valid(f.Name)
	}
	return *l.functions.Get(key, func() *profile.Function {
		function := key
		function.ID = uint64(len(l.functions.Values) + 1)
		return &function
	})
}

// mapping gives frames without a module one too, since pprof would otherwise guess theirs.
func (l *locations) mapping(f *stacks.Frame) *profile.Mapping {
	return *l.mappings.Get([2]string{f.Module, f.BuildID}, func() *profile.Mapping {
		// pprof joins mappings whose addresses meet, so each gets a range apart from the others.
		id := uint64(len(l.mappings.Values) + 1)
		return &profile.Mapping{
			ID: id, Start: id << 32, Limit: id<<32 + 1<<31, File: valid(f.Module), BuildID: valid(f.BuildID),
			HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true,
		}
	})
}

// putProgramFirst meets the format's rule that the first mapping is the main binary.
func (l *locations) putProgramFirst() {
	all := l.mappings.Values
	at := slices.IndexFunc(all, func(m *profile.Mapping) bool {
		return m.File != "" && m.File[0] != '[' && !strings.Contains(path.Base(m.File), ".so")
	})
	if at > 0 {
		all[0], all[at] = all[at], all[0]
		all[0].ID, all[at].ID = all[at].ID, all[0].ID
	}
}

// valid makes text fit for a protobuf string, which strict readers refuse unless it is UTF-8.
func valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

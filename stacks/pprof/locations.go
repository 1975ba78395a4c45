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
	profile   *profile.Profile
	inlines   stacks.Table // interns a frame with those inlined into it, as the key of a location
	byInlines map[*stacks.Stack]*profile.Location
	functions map[profile.Function]*profile.Function
	mappings  map[[2]string]*profile.Mapping
}

func newLocations(p *profile.Profile) *locations {
	return &locations{
		profile:   p,
		byInlines: map[*stacks.Stack]*profile.Location{},
		functions: map[profile.Function]*profile.Function{},
		mappings:  map[[2]string]*profile.Mapping{},
	}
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
	if known, ok := l.byInlines[inlines]; ok {
		return known
	}
	location := &profile.Location{ID: uint64(len(l.profile.Location) + 1), Mapping: l.mapping(inlines.Leaf())}
	for _, f := range inlines.Frames() {
		location.Line = append(location.Line, profile.Line{Function: l.function(f), Line: int64(f.Line)})
	}
	l.byInlines[inlines] = location
	l.profile.Location = append(l.profile.Location, location)
	return location
}

func (l *locations) function(f *stacks.Frame) *profile.Function {
	key := profile.Function{Name: valid(f.Text()), Filename: valid(f.File)}
	// pprof shortens a name that equals its system name, which would merge distinct templates.
	if f.Name != f.Text() {
		key.SystemName = valid(f.Name)
	}
	if l.functions[key] == nil {
		function := key
		function.ID = uint64(len(l.profile.Function) + 1)
		l.functions[key] = &function
		l.profile.Function = append(l.profile.Function, &function)
	}
	return l.functions[key]
}

// mapping gives frames without a module one too, since pprof would otherwise guess theirs.
func (l *locations) mapping(f *stacks.Frame) *profile.Mapping {
	key := [2]string{f.Module, f.BuildID}
	if l.mappings[key] == nil {
		// pprof joins mappings whose addresses meet, so each gets a range apart from the others.
		id := uint64(len(l.profile.Mapping) + 1)
		l.mappings[key] = &profile.Mapping{
			ID: id, Start: id << 32, Limit: id<<32 + 1<<31, File: valid(f.Module), BuildID: valid(f.BuildID),
			HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true,
		}
		l.profile.Mapping = append(l.profile.Mapping, l.mappings[key])
	}
	return l.mappings[key]
}

// putProgramFirst meets the format's rule that the first mapping is the main binary.
func (l *locations) putProgramFirst() {
	all := l.profile.Mapping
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

package push

import (
	"cmp"
	"crypto/rand"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"

	collector "go.opentelemetry.io/proto/slim/otlp/collector/profiles/v1development"
	common "go.opentelemetry.io/proto/slim/otlp/common/v1"
	profiles "go.opentelemetry.io/proto/slim/otlp/profiles/v1development"
	resource "go.opentelemetry.io/proto/slim/otlp/resource/v1"

	"pmprof/stacks"
)

// encode returns a request with a profile for each name of a process, and how many samples it holds.
func (p *Pusher) encode(sums []sum, info stacks.Info) (request *collector.ExportProfilesServiceRequest, total int64) {
	d := newDictionary()
	request = &collector.ExportProfilesServiceRequest{Dictionary: d.tables}
	byProcess := map[string]*profiles.Profile{}
	for _, s := range sums {
		profile := byProcess[s.process]
		if profile == nil {
			profile = d.newProfile(info, p.onCPU)
			byProcess[s.process] = profile
			request.ResourceProfiles = append(request.ResourceProfiles, &profiles.ResourceProfiles{
				Resource: describeProcess(s.process, info, p.labels),
				ScopeProfiles: []*profiles.ScopeProfiles{
					{Scope: &common.InstrumentationScope{Name: "pmprof"}, Profiles: []*profiles.Profile{profile}},
				},
			})
		}
		count := int64(math.Round(s.count))
		profile.Samples = append(profile.Samples, &profiles.Sample{
			StackIndex:       d.stack(s.stack),
			AttributeIndices: d.attributes("thread.name", s.thread, "thread.state", s.state),
			Values:           []int64{count},
		})
		total += count
	}
	return request, total
}

// describeProcess leaves out the command line, since that can hold passwords.
func describeProcess(name string, info stacks.Info, labels map[string]string) *resource.Resource {
	attributes := map[string]string{
		"service.name":            cmp.Or(name, "unknown_service"),
		"host.name":               info.Host,
		"host.arch":               runtime.GOARCH,
		"os.type":                 "linux",
		"process.executable.name": name,
	}
	maps.Copy(attributes, labels)
	described := new(resource.Resource)
	for _, key := range slices.Sorted(maps.Keys(attributes)) {
		described.Attributes = append(described.Attributes, &common.KeyValue{Key: valid(key), Value: anyValue(attributes[key])})
	}
	return described
}

func anyValue(value string) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: valid(value)}}
}

// valid replaces invalid bytes in a name from the target. Protobuf refuses a message with a string that is not UTF-8.
func valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// dictionary fills the tables that the profiles of a request share. The first entry of each is its zero value.
type dictionary struct {
	tables *profiles.ProfilesDictionary

	stringIndex    map[string]int32
	attributeIndex map[attribute]int32
	mappingIndex   map[mapping]int32
	functionIndex  map[function]int32
	locationIndex  map[stacks.Frame]int32
	stackIndex     map[*stacks.Stack]int32
}

type attribute struct{ key, value string }

type mapping struct{ module, buildID string }

type function struct{ label, name, file string }

func newDictionary() *dictionary {
	return &dictionary{
		tables: &profiles.ProfilesDictionary{
			StringTable:    []string{""},
			AttributeTable: []*profiles.KeyValueAndUnit{{}},
			MappingTable:   []*profiles.Mapping{{}},
			FunctionTable:  []*profiles.Function{{}},
			LocationTable:  []*profiles.Location{{}},
			StackTable:     []*profiles.Stack{{}},
			LinkTable:      []*profiles.Link{{TraceId: make([]byte, 16), SpanId: make([]byte, 8)}},
		},
		stringIndex:    map[string]int32{"": 0},
		attributeIndex: map[attribute]int32{},
		mappingIndex:   map[mapping]int32{{}: 0},
		functionIndex:  map[function]int32{},
		locationIndex:  map[stacks.Frame]int32{},
		stackIndex:     map[*stacks.Stack]int32{nil: 0},
	}
}

// intern returns the place of a key's entry in a table, to which it adds the entry if it is new.
func intern[K comparable, V any](index map[K]int32, table *[]V, key K, entry func() V) int32 {
	at, known := index[key]
	if !known {
		at = int32(len(*table))
		index[key] = at
		*table = append(*table, entry())
	}
	return at
}

func (d *dictionary) newProfile(info stacks.Info, onCPU bool) *profiles.Profile {
	clock := "wall"
	if onCPU {
		clock = "cpu"
	}
	profile := &profiles.Profile{
		ProfileId:    make([]byte, 16), // by this, a receiver can tell a retry of what it already has
		SampleType:   &profiles.ValueType{TypeStrindex: d.string("samples"), UnitStrindex: d.string("count")},
		TimeUnixNano: uint64(info.Start.UnixNano()),
		DurationNano: uint64(info.Duration),
		// A sample stands for a round at the rate achieved, which may be below the rate asked for.
		PeriodType: &profiles.ValueType{TypeStrindex: d.string(clock), UnitStrindex: d.string("nanoseconds")},
		Period:     int64(info.Duration) / int64(max(info.Rounds, 1)),
	}
	_, _ = rand.Read(profile.ProfileId) // it never fails
	return profile
}

func (d *dictionary) string(text string) int32 {
	return intern(d.stringIndex, &d.tables.StringTable, text, func() string { return valid(text) })
}

// attributes takes keys and values in turn, and leaves out the empty values.
func (d *dictionary) attributes(keysAndValues ...string) []int32 {
	var indices []int32
	for pair := range slices.Chunk(keysAndValues, 2) {
		a := attribute{pair[0], pair[1]}
		if a.value == "" {
			continue
		}
		indices = append(indices, intern(d.attributeIndex, &d.tables.AttributeTable, a, func() *profiles.KeyValueAndUnit {
			return &profiles.KeyValueAndUnit{KeyStrindex: d.string(a.key), Value: anyValue(a.value)}
		}))
	}
	return indices
}

func (d *dictionary) stack(s *stacks.Stack) int32 {
	return intern(d.stackIndex, &d.tables.StackTable, s, func() *profiles.Stack {
		leafFirst := make([]int32, 0, s.Depth())
		for rest := s; rest != nil; rest = rest.Parent() {
			leafFirst = append(leafFirst, d.location(rest.Leaf()))
		}
		return &profiles.Stack{LocationIndices: leafFirst}
	})
}

// location gives even an inlined frame a location of its own, since a rule may have removed its caller.
func (d *dictionary) location(f *stacks.Frame) int32 {
	return intern(d.locationIndex, &d.tables.LocationTable, *f, func() *profiles.Location {
		frameType := "native"
		switch {
		case f.Kernel:
			frameType = "kernel"
		case f.Language == stacks.Python:
			frameType = "cpython"
		}
		return &profiles.Location{
			MappingIndex:     d.mapping(mapping{f.Module, f.BuildID}),
			Lines:            []*profiles.Line{{FunctionIndex: d.function(function{f.Text(), f.Name, f.File}), Line: int64(f.Line)}},
			AttributeIndices: d.attributes("profile.frame.type", frameType),
		}
	})
}

func (d *dictionary) mapping(m mapping) int32 {
	return intern(d.mappingIndex, &d.tables.MappingTable, m, func() *profiles.Mapping {
		return &profiles.Mapping{FilenameStrindex: d.string(m.module), AttributeIndices: d.attributes("process.executable.build_id.gnu", m.buildID)}
	})
}

func (d *dictionary) function(f function) int32 {
	return intern(d.functionIndex, &d.tables.FunctionTable, f, func() *profiles.Function {
		return &profiles.Function{NameStrindex: d.string(f.label), SystemNameStrindex: d.string(f.name), FilenameStrindex: d.string(f.file)}
	})
}

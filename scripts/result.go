package scripts

import (
	"errors"
	"fmt"
	"slices"

	lua "github.com/yuin/gopher-lua"

	"pmprof/scripts/internal/lua51"
	"pmprof/stacks"
)

// join makes a stack of what the stack hook returned for the given frames. nil drops the sample.
func (r *rule) join(results []lua.LValue, given []*frame) (*stacks.Stack, error) {
	j := joiner{rule: r, origin: origin{frames: given}}
	if slices.ContainsFunc(results, lua.LVIsFalse) {
		return nil, nil
	}
	for _, result := range results {
		var err error
		if t, ok := result.(*lua.LTable); ok {
			err = j.addList(t)
		} else {
			err = j.addLabel(result)
		}
		if j.size.exceeded() {
			return nil, errHugeStack
		}
		if err != nil || j.dropped {
			return nil, err
		}
	}
	return j.stack, nil
}

type joiner struct {
	rule    *rule
	origin  origin
	stack   *stacks.Stack
	size    stackSize
	dropped bool
}

// A rule can put one string into a stack any number of times at no cost to itself, but every writer
// pays for each. So a stack has limits of its own.
const (
	maxStackLabels = 1 << 20
	maxStackText   = 64 << 20
)

var errHugeStack = fmt.Errorf("a stack past the limit of %d labels and %d MiB of text", maxStackLabels, maxStackText>>20)

// stackSize measures a stack as a rule makes it.
type stackSize struct{ labels, text int }

func (s *stackSize) add(label string) {
	s.labels++
	s.text += len(label)
}

func (s *stackSize) exceeded() bool { return s.labels > maxStackLabels || s.text > maxStackText }

func (j *joiner) addList(t *lua.LTable) error {
	if l := listOf(t); l != nil && l.unchanged(t) {
		for _, f := range l.frames {
			j.add(f)
		}
		return nil
	}
	count := lua51.Len(t)
	if count == 0 && listOf(t) == nil {
		if key, _ := t.Next(lua.LNil); key != lua.LNil {
			return errors.New("a table that is not a list of strings")
		}
	}
	for i := 1; i <= count && !j.dropped && !j.size.exceeded(); i++ {
		if err := j.addLabel(lua51.At(t, i)); err != nil {
			return fmt.Errorf("a list whose item %d is %w", i, err)
		}
	}
	return nil
}

func (j *joiner) addLabel(value lua.LValue) error {
	switch label := value.(type) {
	case lua.LString:
		f := j.origin.find(string(label))
		if f == nil {
			f = j.rule.intern(stacks.Frame{Label: string(label)})
		}
		j.add(f)
	case lua.LNumber:
		return errors.New("a number; if it is gsub's count, put the call in parentheses, else use tostring")
	default:
		j.dropped = lua.LVIsFalse(value)
		if !j.dropped {
			return fmt.Errorf("a %s; return strings and lists of strings", value.Type())
		}
	}
	return nil
}

func (j *joiner) add(f *frame) {
	j.size.add(f.Label)
	if f.loose {
		f = j.rule.intern(*f.Frame)
	}
	if f.Label != "" {
		j.stack = j.rule.table.Push(j.stack, f.Frame)
	}
}

// origin finds the frames that labels came from. Labels mostly keep their order, so of several
// frames with one label it takes the next.
type origin struct {
	frames []*frame
	next   int
	// places indexes a stack that is too deep to search for every label.
	places map[string][]int
}

func (o *origin) find(label string) *frame {
	const deep = 100
	if len(o.frames) > deep {
		return o.findIndexed(label)
	}
	for step := range o.frames {
		if i := (o.next + step) % len(o.frames); o.frames[i].Label == label {
			o.next = i + 1
			return o.frames[i]
		}
	}
	return nil
}

func (o *origin) findIndexed(label string) *frame {
	if o.places == nil {
		o.places = map[string][]int{}
		for i, f := range o.frames {
			o.places[f.Label] = append(o.places[f.Label], i)
		}
	}
	places := o.places[label]
	if places == nil {
		return nil
	}
	n, _ := slices.BinarySearch(places, o.next)
	i := places[n%len(places)]
	o.next = i + 1
	return o.frames[i]
}

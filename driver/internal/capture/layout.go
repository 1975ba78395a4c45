package capture

import (
	"fmt"
	"strings"

	"pmprof/driver/internal/module"
)

// maxSites bounds the sites that a layout knows. Then it starts anew.
const maxSites = 1 << 17

// layout is a set of modules at their addresses, with the programs that were compiled for it. Programs hold
// addresses, so only processes that have forked from one another share them.
type layout struct {
	key string
	// users counts the processes that have it.
	users int

	// globals has the programs of the captures without a function, once they are compiled.
	globals programs
	// sites has those of the others. A site in none of their functions has nil.
	sites map[*module.Site]programs
	// latest holds the programs that were last used in each physical function.
	latest map[function]programs
}

// programs has an entry for each capture, which is nil if the capture does not apply.
type programs []*program

type function struct {
	module *module.Module
	start  uint64
}

func functionOf(site *module.Site) function { return function{site.Module, site.Frame.Offset} }

func (l *layout) remember(site *module.Site, compiled programs) {
	if len(l.sites) >= maxSites {
		clear(l.sites)
		clear(l.latest)
	}
	l.sites[site] = compiled
}

// process is what a Capturer knows of one.
type process struct {
	// mappings are those that the layout was chosen for.
	mappings []*module.Mapping
	layout   *layout
}

// layoutOf returns the layout that a process has at present.
func (c *Capturer) layoutOf(space *module.Space) *layout {
	mappings := space.Mappings()
	known := c.processes[space]
	// A space replaces its slice of mappings whenever they change.
	if known.layout != nil && len(mappings) == len(known.mappings) && (len(mappings) == 0 || &mappings[0] == &known.mappings[0]) {
		return known.layout
	}
	var key strings.Builder
	for _, m := range mappings {
		if m.Module != nil {
			fmt.Fprintf(&key, "%p %x ", m.Module, m.Bias)
		}
	}
	l := c.layouts[key.String()]
	if l == nil {
		l = &layout{key: key.String(), sites: map[*module.Site]programs{}, latest: map[function]programs{}}
		c.layouts[l.key] = l
	}
	l.users++
	c.Forget(space)
	c.processes[space] = process{mappings, l}
	return l
}

// Forget drops a process, and the programs that no other process can use.
func (c *Capturer) Forget(space *module.Space) {
	l := c.processes[space].layout
	delete(c.processes, space)
	if l == nil {
		return
	}
	l.users--
	if l.users == 0 {
		delete(c.layouts, l.key)
	}
}

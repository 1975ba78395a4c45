package offline

import (
	"fmt"
	"strings"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
)

// Location is a place at which gdb would put a breakpoint.
type Location struct {
	// Address is that of the module's file.
	Address uint64
	// Function is the function that is meant, which may be inlined there. It is "" without debug info.
	Function string
}

// Locate returns where in a module gdb would break for some locations, which are written as -break-insert takes them.
func (d *Debugger) Locate(m *module.Module, locations []string) (found []Location, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	answered := d.use(func(s *session) error {
		found = nil
		bias, err := s.Layout.Somewhere(m)
		if err != nil {
			return err
		}
		for _, location := range locations {
			reply, err := s.Run(gdb.Patience, "-break-insert -d "+location) // A disabled one is never written anywhere.
			if gdb.Refused(err) {
				continue
			} else if err != nil {
				return err
			}
			s.Send("-break-delete")
			for _, l := range gdb.Locations(reply.Get("bkpt")) {
				if address := l.Uint("addr") - bias; m.Start <= address && address < m.End {
					found = append(found, Location{address, l.Str("func")})
				}
			}
		}
		return nil
	})
	if !answered {
		return nil, fmt.Errorf("find the places in %s: gdb failed", m.Path)
	}
	return found, nil
}

// ResultType describes what the function at an address of a module returns. The kind is gdb.Other if it returns
// nothing, or nothing that fits a register, or if gdb cannot tell.
func (d *Debugger) ResultType(site *module.Site, function string) (result gdb.Type) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if strings.ContainsAny(function, `'\`) {
		return result
	}
	d.use(func(s *session) error {
		bias, err := s.Layout.Somewhere(site.Module)
		if err == nil {
			s.show(blank(bias + site.Address))
			result = s.DescribeResult(thread, function)
		}
		return err
	})
	return result
}

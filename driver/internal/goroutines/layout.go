package goroutines

import (
	"debug/dwarf"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
)

// layout says where one Go program keeps its goroutines. Go's runtime changes these from release to release, so all
// come from the program's DWARF.
type layout struct {
	// allGoroutines is a slice of pointers to runtime.g, reasons an array of strings, and semaphores an array of trees.
	allGoroutines, reasons, semaphores variable

	// g holds offsets in runtime.g, and size is its size.
	g struct{ size, id, status, reason, thread, start, stackTop, pc, sp, fp, link uint64 }
	// waiter holds offsets in runtime.sudog, which is a goroutine in a queue.
	waiter struct{ size, goroutine, object, left, right, next uint64 }
	// tree is the offset of the tree of waiters in an element of semaphores.
	tree uint64
}

// variable is a global. For an array, count is its length and stride is the size of an element.
type variable struct{ address, count, stride uint64 }

var errNoDWARF = errors.New("it has no DWARF; build it without -ldflags=-w or -s")

// readLayout reads a program's DWARF.
func readLayout(data *dwarf.Data) (*layout, error) {
	d := declarations{data: data, entries: findEntries(data,
		"runtime.allgs", "runtime.waitReasonStrings", "runtime.semtable", "runtime.g", "runtime.sudog", "runtime.semaRoot")}
	if d.entries["runtime.allgs"] == nil {
		return nil, errNoDWARF
	}
	l := &layout{
		allGoroutines: d.variable("runtime.allgs"),
		reasons:       d.variable("runtime.waitReasonStrings"),
		semaphores:    d.variable("runtime.semtable"),
		tree:          d.offset("runtime.semaRoot", "treap"),
	}
	l.g.size = d.size("runtime.g")
	for path, offset := range map[string]*uint64{
		"goid": &l.g.id, "atomicstatus": &l.g.status, "waitreason": &l.g.reason, "m": &l.g.thread, "startpc": &l.g.start,
		"stack.hi": &l.g.stackTop, "sched.pc": &l.g.pc, "sched.sp": &l.g.sp, "sched.bp": &l.g.fp, "sched.lr": &l.g.link,
	} {
		*offset = d.offset("runtime.g", path)
	}
	l.waiter.size = d.size("runtime.sudog")
	for path, offset := range map[string]*uint64{
		"g": &l.waiter.goroutine, "elem": &l.waiter.object, "prev": &l.waiter.left, "next": &l.waiter.right, "waitlink": &l.waiter.next,
	} {
		*offset = d.offset("runtime.sudog", path)
	}
	return l, d.lacking
}

// findEntries returns the variables and structures that have one of the names.
func findEntries(data *dwarf.Data, names ...string) map[string]*dwarf.Entry {
	entries := map[string]*dwarf.Entry{}
	for _, name := range names {
		entries[name] = nil
	}
	reader := data.Reader()
	for found := 0; found < len(names); {
		entry, err := reader.Next()
		if entry == nil || err != nil {
			break
		}
		name, _ := entry.Val(dwarf.AttrName).(string)
		if known, wanted := entries[name]; wanted && known == nil && (entry.Tag == dwarf.TagVariable || entry.Tag == dwarf.TagStructType) {
			entries[name] = entry
			found++
		}
		if entry.Tag != dwarf.TagCompileUnit {
			reader.SkipChildren()
		}
	}
	return entries
}

// declarations answers questions about the runtime's variables and types. What it cannot find is 0, and sets lacking.
type declarations struct {
	data    *dwarf.Data
	entries map[string]*dwarf.Entry
	lacking error
}

func (d *declarations) lacks(name string) {
	d.lacking = fmt.Errorf("this release of Go's runtime is not known: it has no %s", name)
}

// typeOf returns the structure with a name, or the type of the variable with that name. It may return nil.
func (d *declarations) typeOf(name string) dwarf.Type {
	entry := d.entries[name]
	if entry == nil {
		return nil
	}
	offset, isVariable := entry.Val(dwarf.AttrType).(dwarf.Offset)
	if !isVariable {
		offset = entry.Offset
	}
	found, _ := d.data.Type(offset)
	return underlying(found)
}

func underlying(t dwarf.Type) dwarf.Type {
	const mostAliases = 8
	for range mostAliases {
		if alias, ok := t.(*dwarf.TypedefType); ok {
			t = alias.Type
		}
	}
	return t
}

func (d *declarations) variable(name string) (v variable) {
	const addressOperation = 3 // DW_OP_addr
	var location []byte
	if entry := d.entries[name]; entry != nil {
		location, _ = entry.Val(dwarf.AttrLocation).([]byte)
	}
	if len(location) != 9 || location[0] != addressOperation {
		d.lacks(name)
		return v
	}
	v.address = binary.LittleEndian.Uint64(location[1:])
	if array, ok := d.typeOf(name).(*dwarf.ArrayType); ok {
		v.count, v.stride = uint64(array.Count), uint64(array.Type.Size())
	}
	return v
}

func (d *declarations) size(name string) uint64 {
	const largest = 4096
	structure, ok := d.typeOf(name).(*dwarf.StructType)
	if !ok || uint64(structure.ByteSize) > largest {
		d.lacks(name)
		return 0
	}
	return uint64(structure.ByteSize)
}

// offset finds a field of a structure by a path such as "sched.pc".
func (d *declarations) offset(name, path string) (offset uint64) {
	within := d.typeOf(name)
	for part := range strings.SplitSeq(path, ".") {
		field := fieldOf(within, part)
		if field == nil {
			d.lacks(name + "." + path)
			return 0
		}
		offset += uint64(field.ByteOffset)
		within = underlying(field.Type)
	}
	return offset
}

func fieldOf(t dwarf.Type, name string) *dwarf.StructField {
	if structure, ok := t.(*dwarf.StructType); ok {
		for _, field := range structure.Field {
			if field.Name == name {
				return field
			}
		}
	}
	return nil
}

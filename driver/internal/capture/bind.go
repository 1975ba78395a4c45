package capture

// gdb translates an expression only as the innermost function at an address would see it, so not for a
// function that has another inlined there. It also cannot translate a thread-local variable or a C++ reference.
// This file replaces such a name by what it stands for, in terms that need no scope: "count" may become
// "(*(typeof($pmprof1)) ((unsigned long) $rsp + 24))". gdb's own variable $pmprof1 only carries the type.

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
)

// bindings holds the replacements of names.
type bindings map[string]string

func (b bindings) apply(expression string) string {
	return gdb.ReplaceNames(expression, func(name string) string {
		if replacement, bound := b[name]; bound {
			return replacement
		}
		return name
	})
}

// What "info address" says of a variable.
var (
	threadLocal = regexp.MustCompile("is a thread-local variable at offset (0x[0-9a-f]+) in the thread-local storage for `(.*)'")
	static      = regexp.MustCompile(`is (?:static storage at address|at) (0x[0-9a-f]+)`)
	notVariable = regexp.MustCompile(`is (a typedef|a function|a label)`)
)

// bind replaces the names that gdb would get wrong, and with locals also the function's variables.
func (c *compiler) bind(expression string, locals bool) error {
	c.bound = bindings{}
	c.corrected = bindings{}
	for _, name := range gdb.Names(expression) {
		if err := c.bindName(name, locals); err != nil {
			return err
		}
	}
	return nil
}

func (c *compiler) bindName(name string, locals bool) (err error) {
	where, unknown := c.scope.Ask("info address " + name)
	if unknown != nil || notVariable.MatchString(where) || c.bound[name] != "" {
		return nil
	}
	var address string
	if match := threadLocal.FindStringSubmatch(where); match != nil {
		offset, _ := strconv.ParseUint(match[1], 0, 64)
		address, err = c.threadLocalAddress(name, offset, match[2])
	} else if match := static.FindStringSubmatch(where); match != nil {
		original, _ := strconv.ParseUint(match[1], 0, 64)
		address = c.addressOfCopy(name, original)
	}
	switch {
	case err != nil:
	case address != "":
		c.corrected[name], err = c.variableAt(name, address)
		c.bound[name] = c.corrected[name]
	case locals && !strings.Contains(where, "compiled without debugging"):
		c.bound[name], err = c.local(name)
		// A probe has no caller, in whose frame gdb might find the value that an argument had.
		if err != nil && strings.Contains(message(err), "optimized out") && !strings.Contains(where, "entry_value") {
			return noValue("optimized out")
		}
	}
	return err
}

func (c *compiler) threadLocalAddress(name string, offset uint64, file string) (string, error) {
	for _, m := range c.mappings {
		if m.Module == nil || !c.evaluator.Holds(file, m.Module) {
			continue
		}
		place, found := m.Module.ThreadLocals()
		if !found {
			break
		}
		address := fmt.Sprintf("%#x", bytecode.ThreadPointerMark+uint64(place.Offset)+offset)
		if place.Slot == 0 {
			return address, nil
		}
		slot, err := c.cast("(long *) 0", fmt.Sprintf("%#x", m.Bias+place.Slot))
		return address + " + *" + slot, err
	}
	return "", onlyLoaderFinds(name)
}

// addressOfCopy is for a library's variable that the executable uses, such as optind. The loader has moved
// that into the executable, and gdb would read the unused original. It returns "" for any other variable.
func (c *compiler) addressOfCopy(name string, original uint64) string {
	library := module.FindModule(c.mappings, original)
	if library == nil || library.Module.IsProgram() || library.Module.ExportedVariable(name) != original-library.Bias {
		return ""
	}
	for _, m := range c.mappings {
		if m.Module == nil || !m.Module.IsProgram() {
			continue
		}
		if address := m.Module.ExportedVariable(name); address != 0 {
			return fmt.Sprintf("%#x", m.Bias+address)
		}
	}
	return ""
}

// local returns what a variable of the function stands for: a place in memory, or else a value.
func (c *compiler) local(name string) (string, error) {
	if address, err := c.origin("&"+name, 8); err == nil {
		return c.variableAt(name, address)
	}
	size, err := c.scope.Number("sizeof(" + name + ")")
	if err != nil {
		return "", err
	}
	if described, _ := c.scope.Describe(name); described.Kind == gdb.Float {
		return "", errors.New(name + " is a floating-point number that is not in memory")
	}
	value, err := c.origin(name, size)
	if err != nil {
		return "", err
	}
	return c.cast(name, value)
}

func (c *compiler) variableAt(name, address string) (string, error) {
	pointer, err := c.cast("&"+name, address)
	return "(*" + pointer + ")", err
}

// cast returns a value with the type of an expression, which need not be in scope where the value is used.
func (c *compiler) cast(expression, value string) (string, error) {
	c.carriers++
	carrier := fmt.Sprintf("$pmprof%d", c.carriers)
	_, err := c.scope.Evaluate(fmt.Sprintf("%s = (typeof(%s)) 0", carrier, expression))
	// gdb's translator drops the cast of a constant, but not a second one.
	return fmt.Sprintf("((typeof(%[1]s)) (typeof(%[1]s)) (%[2]s))", carrier, value), err
}

// origin has gdb evaluate a number of some size on two probes, and returns how it follows from their registers
// and memory, if that is by adding constants and loading words.
func (c *compiler) origin(expression string, size uint64) (string, error) {
	defer c.showBlank()
	var found [2]string
	for i := range found {
		p := c.show(uint64(i+1), nil)
		number, err := c.scope.Number(expression)
		if err != nil {
			return "", err
		}
		addresses, values := p.words()
		if found[i], err = c.sourceOf(p, addresses, values, number, 8*size); err != nil {
			return "", err
		}
	}
	if found[0] != found[1] {
		return "", errors.New(expression + " is computed, in a function that has another inlined")
	}
	return found[0], nil
}

// sourceOf returns the register or the loaded word that a number lies close to, or else the number itself.
func (c *compiler) sourceOf(p *probe, addresses, values []uint64, number, bits uint64) (string, error) {
	distanceFrom := func(source uint64) (distance int64, near bool) {
		distance = int64(bytecode.ExtendSign(number-source, bits))
		return distance, distance == 0 || bits >= 32 && max(distance, -distance) < 1<<(bits/2-4)
	}
	for index, register := range arch.Host.GDBRegisters {
		value, _ := p.registers.Get(register)
		if distance, near := distanceFrom(value); near && register != arch.PC {
			name, err := c.scope.RegisterName(index)
			return fmt.Sprintf("(unsigned long) $%s + %d", name, distance), err
		}
	}
	for i, value := range values {
		if distance, near := distanceFrom(value); near {
			address, err := c.sourceOf(p, addresses[:i], values[:i], addresses[i], 64)
			return fmt.Sprintf("*(unsigned long *) (%s) + %d", address, distance), err
		}
	}
	return fmt.Sprintf("%#x", number), nil
}

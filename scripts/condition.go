package scripts

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	lua "github.com/yuin/gopher-lua"

	"pmprof/scripts/internal/lua51"
)

// conditionPatience is how long one evaluation of a condition may take.
const conditionPatience = time.Second

// Condition is a Lua expression over named counts, such as "locked >= 10 or deadlocked > 0". One
// goroutine uses it at a time.
type Condition struct {
	watch      *lua51.Watch
	vm         *lua51.VM
	expression *lua.LFunction
	names      []string
}

// NewCondition compiles an expression, which may use the names and Lua's own libraries. It must
// give true or false. Close the condition afterwards.
func NewCondition(expression string, names ...string) (*Condition, error) {
	c := &Condition{watch: lua51.NewWatch(), names: names}
	c.vm = lua51.New(c.watch)
	c.vm.Print = func(string) error { return nil }
	if err := c.compile(expression); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Condition) compile(expression string) (err error) {
	c.expression, err = c.vm.Compile("condition", "return "+expression)
	if err != nil {
		return err
	}
	// The code is searched, since a trial would miss a mistyped name behind an "and".
	code := c.expression.Proto
	for _, instruction := range code.Code {
		const opcodeShift, constantMask = 26, 1<<18 - 1
		if int(instruction>>opcodeShift) != lua.OP_GETGLOBAL {
			continue
		}
		name := code.Constants[instruction&constantMask].String()
		if !slices.Contains(c.names, name) && c.vm.State.GetGlobal(name) == lua.LNil {
			return fmt.Errorf("nothing is called %s; choose from %s", name, strings.Join(c.names, ", "))
		}
	}
	_, err = c.Holds(make([]int, len(c.names))...)
	return err
}

// Holds evaluates the condition, given a count for each of its names.
func (c *Condition) Holds(counts ...int) (bool, error) {
	for i, name := range c.names {
		c.vm.State.SetGlobal(name, lua.LNumber(counts[i]))
	}
	results, err := c.vm.Call(c.expression, conditionPatience)
	if err != nil {
		return false, err
	}
	if len(results) != 1 || results[0].Type() != lua.LTBool {
		return false, errors.New("it gives neither true nor false; write a comparison, with >=, == or ~=")
	}
	return results[0] == lua.LTrue, nil
}

// Close releases the condition.
func (c *Condition) Close() { c.watch.Close() }

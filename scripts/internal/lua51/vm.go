// Package lua51 makes gopher-lua give Lua 5.1's results, in a sandbox that can be stopped.
//
// The parser, compiler and interpreter are gopher-lua's. Code that its compiler gets wrong is
// rewritten on the way there, and the libraries are replaced wherever they differ from Lua 5.1,
// cannot be stopped, or allocate without bound.
package lua51

import (
	"errors"
	"fmt"
	"strings"
	"time"

	lua "github.com/yuin/gopher-lua"
)

const (
	// maxString bounds a string, and so the largest allocation that one step can make.
	maxString = 16 << 20
	// maxCalls bounds the depth of calls, and maxInnerCalls that under a pcall or in a coroutine.
	maxCalls, maxInnerCalls = 16000, 2000
	// maxNesting bounds pcalls and coroutines within each other.
	maxNesting = 200
	maxMessage = 1000
)

func init() {
	// gopher-lua fills an array up to any integer key below this, so a tid would cost megabytes.
	// Larger keys go to the hash part, which Len, At and this package's libraries look into.
	lua.MaxArrayIndex = 512
	// Lua 5.0's table "arg" would cost every call of a vararg function.
	lua.CompatVarArg = false
}

// VM is one Lua state with its own globals. One goroutine uses it at a time.
type VM struct {
	State *lua.LState
	// Print takes each line that Lua prints. Its error becomes a Lua error.
	Print func(line string) error

	watch *Watch
	guard *lua.LFunction
	// threads run the functions given to pcall, one for each level of nesting.
	threads []*lua.LState
	nesting int
	// failedAt is the position of the latest error, as "name:line:".
	failedAt string
	results  []lua.LValue
}

// New returns a state that has no access to files, commands or the network, and obeys the watch.
func New(watch *Watch) *VM {
	ls := lua.NewState(lua.Options{
		SkipOpenLibs:  true,
		CallStackSize: maxCalls,
		RegistrySize:  1024, RegistryGrowStep: 1 << 15, RegistryMaxSize: 1 << 20,
	})
	ls.Options.CallStackSize = maxInnerCalls // threads inherit it
	vm := &VM{State: ls, watch: watch}
	vm.guard = ls.NewFunction(vm.guarded)
	vm.openBase()
	vm.openStrings()
	vm.openTables()
	vm.openMath()
	vm.openCoroutines()
	vm.openJSON()
	ls.SetTop(0)
	ls.SetContext(watch)
	return vm
}

// Call calls a Lua function and stops it after the limit. The results are good until the next
// call. An error begins with the script's name and line.
func (vm *VM) Call(fn *lua.LFunction, limit time.Duration, args ...lua.LValue) ([]lua.LValue, error) {
	ls := vm.State
	ls.Push(vm.guard)
	ls.Push(fn)
	for _, arg := range args {
		ls.Push(arg)
	}
	vm.failedAt = ""
	vm.watch.begin(limit)
	err := ls.PCall(len(args)+1, lua.MultRet, nil)
	vm.watch.end()
	vm.results = vm.results[:0]
	for i := 1; i <= ls.GetTop(); i++ {
		vm.results = append(vm.results, ls.Get(i))
	}
	ls.SetTop(0)
	if err != nil {
		return nil, vm.explain(fn, err)
	}
	return vm.results, nil
}

// Position returns where a function is defined, as "name:line:".
func Position(fn *lua.LFunction) string {
	return fmt.Sprintf("%s:%d:", fn.Proto.SourceName, max(fn.Proto.LineDefined, 1))
}

func (vm *VM) explain(fn *lua.LFunction, err error) error {
	at := vm.failedAt
	if at == "" {
		at = Position(fn)
	}
	if cause := vm.watch.Take(); cause != nil {
		return fmt.Errorf("%s %w", at, cause)
	}
	message, ok := toString(thrown(err))
	if !ok {
		message = fmt.Sprintf("error raised with a %s value", thrown(err).Type())
	}
	if len(message) > maxMessage {
		message = message[:maxMessage] + "..."
	}
	if !strings.HasPrefix(message, fn.Proto.SourceName+":") {
		message = at + " " + strings.TrimSpace(message)
	}
	return errors.New(message)
}

// thrown returns the Lua value of an error from PCall.
func thrown(err error) lua.LValue {
	if failure, ok := errors.AsType[*lua.ApiError](err); ok {
		return failure.Object
	}
	return lua.LString(err.Error())
}

// guarded calls its first argument with the others. It keeps PCall from building a traceback,
// which takes a line for every tail call ever made and time by the square of the depth.
func (vm *VM) guarded(ls *lua.LState) int {
	ls.Panic = vm.throw
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case *lua.ApiError:
			failure.StackTrace = "none"
			panic(failure)
		default:
			panic(&lua.ApiError{Object: lua.LString(fmt.Sprint(failure)), StackTrace: "none"})
		}
	}()
	ls.Call(ls.GetTop()-1, lua.MultRet)
	return ls.GetTop()
}

func (vm *VM) throw(ls *lua.LState) {
	vm.failedAt = where(ls, 0)
	if vm.failedAt == "" {
		vm.failedAt = where(ls, 1)
	}
	panic(&lua.ApiError{Type: lua.ApiErrorRun, Object: ls.Get(-1)})
}

// where returns the position of the function at a level of the call stack, or "" if it is not Lua.
func where(ls *lua.LState, level int) string {
	return strings.TrimPrefix(ls.Where(level), "[G]:")
}

// checkStop raises an error if the watch says to stop. Every library loop that can be slow calls it.
func (vm *VM) checkStop(ls *lua.LState) {
	if err := vm.watch.Err(); err != nil {
		ls.RaiseError("%v", err)
	}
}

// checkSize raises an error unless a string of that size may be made.
func checkSize(ls *lua.LState, size int) {
	if size > maxString {
		ls.RaiseError("string is longer than %d MiB", maxString>>20)
	}
}

// buffer builds a string of bounded size.
type buffer struct {
	ls   *lua.LState
	text strings.Builder
}

func (b *buffer) add(s string) {
	checkSize(b.ls, b.text.Len()+len(s))
	b.text.WriteString(s)
}

func (b *buffer) value() lua.LValue { return lua.LString(b.text.String()) }

// give returns values from a library function.
func give(ls *lua.LState, values ...lua.LValue) int {
	for _, v := range values {
		ls.Push(v)
	}
	return len(values)
}

// callOne calls a value from within a library function and returns its first result.
func callOne(ls *lua.LState, fn lua.LValue, args ...lua.LValue) lua.LValue {
	ls.Push(fn)
	ls.Call(give(ls, args...), 1)
	result := ls.Get(-1)
	ls.Pop(1)
	return result
}

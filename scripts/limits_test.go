package scripts

import (
	"errors"
	"io"
	"testing"
	"time"

	"pmprof/stacks"
)

var endless = []string{
	`while true do end`,
	`local function f() return f() end; f()`,
	`while true do pcall(function() while true do end end) end`,
	`xpcall(function() repeat until false end, function() repeat until false end)`,
	`while true do coroutine.resume(coroutine.create(function() while true do end end)) end`,
	`("a"):rep(50):find(("a*"):rep(50) .. "b")`,
	`("a"):rep(50):gsub(("a-"):rep(50) .. "b", "")`,
	`s[1] = ("a"):rep(50); s:from(("a?"):rep(50) .. ("a"):rep(50) .. "b")`,
	`table.insert({}, -2^50, 1)`,
}

func TestEndlessWorkIsStopped(t *testing.T) {
	for _, body := range endless {
		rules := load(t, "function stack(s) if s[1] == 'good' then return s end; print();\n\n"+body+"\nend")
		rules.stderr = onWrite(func() { time.AfterFunc(50*time.Millisecond, func() { rules.Interrupt(io.EOF) }) })
		err := rules.Apply(roundOf("a"))
		if expectError(t, err, "1.lua:"); !errors.Is(err, io.EOF) {
			t.Errorf("%s: %v", body, err)
		}
		expect(t, "after "+body, apply(t, rules, roundOf("good")), "good")
	}
}

// onWrite calls a function when a rule prints.
type onWrite func()

func (f onWrite) Write(p []byte) (int, error) { f(); return len(p), nil }

func TestEveryHookHasATimeLimit(t *testing.T) {
	for _, hook := range []string{"frame", "stack", "report"} {
		rules := load(t, "\nfunction "+hook+"() while true do end end")
		rules.patience = 50 * time.Millisecond
		err := rules.Apply(roundOf("a"))
		if hook == "report" {
			err = rules.Reporter().Write(io.Discard, stacks.Info{})
		}
		expectError(t, err, "1.lua:2: still running after", "endless loop")
	}
}

func TestAnInterruptNamesTheRunningLine(t *testing.T) {
	cause := errors.New("100% of --max-memory")
	for _, hook := range []string{"stack", "report"} {
		rules := load(t, "function "+hook+"()\n pcall(function()\n  print() while true do end\n end)\nend")
		rules.stderr = onWrite(func() { rules.Interrupt(cause) })
		if hook == "stack" {
			expectError(t, rules.Apply(roundOf("a")), "run rule: 1.lua:3: 100% of --max-memory")
			continue
		}
		rules.Interrupt(cause)
		expectError(t, rules.Reporter().Write(io.Discard, stacks.Info{}), "run rule: 1.lua:2: 100% of --max-memory")
	}
}

func TestAnInterruptFailsTheNextRoundEvenIfItIsCached(t *testing.T) {
	rules := load(t, "pure = true\nfunction stack(s) return s end")
	apply(t, rules, roundOf("a"))
	rules.Interrupt(io.EOF)
	round := roundOf("a")
	if expectError(t, rules.Apply(round), "1.lua:2: EOF"); len(round.Samples) > 0 {
		t.Error("a sample passed")
	}
}

func TestHugeAllocationsAreErrors(t *testing.T) {
	const tooLong = "string is longer than 16 MiB"
	for body, want := range map[string]string{
		`("x"):rep(2^40)`: tooLong,
		`big:rep(1/0)`:    tooLong,
		`local x = "x"; while true do x = x .. x end`:                                              tooLong,
		`local t = setmetatable({}, {__concat = function() return big end}); return big .. 1 .. t`: tooLong,
		`("%s%s"):format(big, big)`:                                                                tooLong,
		`table.concat({big, big})`:                                                                 tooLong,
		`table.concat({1, 2, 3}, big)`:                                                             tooLong,
		`big:gsub("x", big)`:                                                                       tooLong,
		`big:gsub("^.*", "%0%0")`:                                                                  tooLong,
		`big:gsub("x", {x = big})`:                                                                 tooLong,
		`print(big, big)`:                                                                          tooLong,
		`("%999999999d"):format(1)`:                                                                "invalid format",
		`unpack({}, 1, 2^40)`:                                                                      "too many results",
		`big:byte(1, -1)`:                                                                          "too long",
		`big:find(("x?"):rep(1e6))`:                                                                "too complex",
		`local function f() f() end; f()`:                                                          "stack overflow",
		`local function f() ("x"):gsub(".", f) end; f()`:                                           "stack overflow",
		`local function f() error(select(2, pcall(f)), 0) end; f()`:                                "stack overflow",
		`local function f() coroutine.wrap(f)() end; f()`:                                          "stack overflow",
		`local function f(...) f(unpack({}, 1, 2e5)) end; f()`:                                     "overflow",
		`assert(loadstring(big))`:                                                                  "larger than 1 MiB",
		`error(big)`:                                                                               "xxx...",
	} {
		_, err := tryLoad(t, io.Discard, "local big = ('x'):rep(9e6);\n"+body)
		if expectError(t, err, "1.lua:2: ", want); err != nil && len(err.Error()) > 2000 {
			t.Errorf("%s: the error has %d bytes", body, len(err.Error()))
		}
	}
}

func TestARuleHasNoWayOut(t *testing.T) {
	rules := load(t, `function stack()
		local names = {}
		for name in pairs(loadstring("return getfenv(0)")()) do names[#names + 1] = name end
		table.sort(names)
		return table.concat(names, " ")
	end`)
	expect(t, "globals", apply(t, rules, roundOf("a")), "_G _VERSION args assert capture collectgarbage coroutine error getfenv "+
		"getmetatable ipairs json loadstring math next pairs pcall print rawequal rawget rawset select setfenv setmetatable sql stack "+
		"string table tonumber tostring trigger type unpack xpcall")
}

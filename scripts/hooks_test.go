package scripts

import (
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"pmprof/stacks"
)

func TestWhatStackReturnsIsCounted(t *testing.T) {
	for body, want := range map[string]string{
		`return s`: "main;run;step;step;run;write",
		`return "root", s:sub(-1), {"x", "y"}, "", {}`:                    "root;write;x;y",
		`return s:from("^r")`:                                             "run;step;step;run;write",
		`return s:upto("ste+p")`:                                          "main;run;step",
		`return s:from("step"):upto("run"):squash()`:                      "step;run",
		`return s:sub(2, 3), s:sub(-2, -2), s:sub(9), s:sub(0, 1)`:        "run;step;run;main",
		`return tostring(s:find("run")), tostring(s:find("x"))`:           "2;nil",
		`return s:sub(s:find("write"))`:                                   "write",
		`return tostring(#s), s[1], s[#s], table.concat(s, "", 1, 2)`:     "6;main;write;mainrun",
		`table.remove(s, 1); s[#s] = "leaf"; return s:sub(4)`:             "run;leaf",
		`local n = 0; for _ in pairs(s) do n = n + 1 end; return n .. ""`: "6",
		`s.own = "field"; return s.own, tostring(s.other)`:                "field;nil",
		`return s:sub(1, args.depth), args.by`:                            "main;run;a=b",
		`return s:from("step").frames[2].line .. s:sub(1, 1).thread`:      "4worker-3",
		``:                            "",
		`return nil`:                  "",
		`return "a", false, s`:        "",
		`return "a", s:from("none")`:  "",
		`return s:upto("none"), 1`:    "",
		`return {s.vars.absent, "a"}`: "",
		`return {}`:                   "",
	} {
		round := roundOf("main;run;step;step;run;write")
		expect(t, body, apply(t, load(t, "function stack(s) "+body+" end"), round), want)
		if want == "" && len(round.Samples) > 0 {
			t.Errorf("%s: the sample was kept", body)
		}
	}
}

func TestWrongResultsAreErrors(t *testing.T) {
	for source, want := range map[string]string{
		`function stack(s) return s[1]:gsub("a", "b") end`:   "gsub's count",
		`function stack(s) return {s[1]:gsub("a", "b")} end`: "item 2 is a number; if it is gsub's count",
		`function stack(s) return true end`:                  "stack returned a boolean",
		`function stack(s) return s.frames end`:              "item 1 is a table",
		`function stack(s) return s.frames[1] end`:           "not a list",
		`function stack(s) return s.from("a") end`:           "with a colon",
		`function stack(s) s[1] = 1; return s:sub(1) end`:    "item 1 of the stack is a number",
		`function stack(s) return s:find("[") end`:           "malformed pattern",
		`function stack(s) return s:from("main(") end`:       "unfinished capture",
		`function stack(s) error({}) end`:                    "table value",
		`function stack(s) error("bare", 0) end`:             "bare",
		`function stack(s) capture("a", "b", "c") end`:       "at the top",
		`function frame(f) return f.line end`:                "frame returned a number",
	} {
		expectError(t, load(t, "\n"+source).Apply(roundOf("main")), "1.lua:2: ", want)
	}
}

func TestFieldsOfASample(t *testing.T) {
	rules := load(t, `function stack(s)
		local out = {}
		for name in ("thread tid pid running time count duration returned depth"):gmatch("%a+") do
			out[#out + 1] = tostring(s[name])
		end
		return table.concat(out, " "), s.vars.sql or "none"
	end`)
	round := roundOf("a", "a", "a")
	round.Time = 2500 * time.Millisecond
	traced, unwound := &round.Samples[1], &round.Samples[2]
	traced.Activity, traced.Count, traced.Vars = stacks.RunningActivity, 0.5, map[string]string{"sql": "select"}
	traced.Call = &stacks.Call{Depth: 2, Returned: true, Duration: time.Millisecond, Value: "-1"}
	unwound.Activity, unwound.Call = stacks.UnknownActivity, &stacks.Call{Duration: time.Second}
	expect(t, "fields", apply(t, rules, round), "worker-3 11 10 false 2.5 1 nil nil nil;none | "+
		"worker-3 11 10 true 2.5 0.5 0.001 -1 2;select | worker-3 11 10 nil 2.5 1 1 nil 0;none")
}

func TestAKeptSampleKeepsItsFields(t *testing.T) {
	rules := load(t, `function stack(s) first = first or s; return first, first.time .. " " .. first.frames[1].name end`)
	apply(t, rules, roundOf("a"))
	later := roundOf("b")
	later.Time = time.Second
	expect(t, "second round", apply(t, rules, later), "a;0 a")
}

func TestFrameRunsOncePerDistinctFrame(t *testing.T) {
	rules := load(t, `local calls = 0
		function frame(f)
			calls = calls + 1
			if f.name == "hidden" then return end
			return ("%s %s %s %s %d %s"):format(f.name, f.label, f.module, f.file, f.line, tostring(f.inlined)), "ignored"
		end
		function stack(s) return s, calls .. "" end`)
	var other stacks.Table
	round := roundOf("a;hidden;[libz.so.1]", "a;hidden", "a", "a")
	round.Samples[2].Stack = other.Stack(other.Frame(*stackOf("a").Leaf()))
	round.Samples[3].Stack = other.Stack(other.Frame(stacks.Frame{Label: "x", Inlined: true}))
	const a = "a a app a.c 1 false"
	expect(t, "labels", apply(t, rules, round), a+"; [libz.so.1] libz.so.1  0 false;3 | "+a+";3 | "+a+";3 |  x   0 true;4")
}

func TestASampleWithoutFramesStillCounts(t *testing.T) {
	for _, rule := range []string{"tidy", "squash", "busy", "modules", `function stack(s) return s end`} {
		round := roundOf("a")
		round.Samples[0].Stack = nil // as --hide leaves it
		expect(t, rule, apply(t, load(t, rule), round), "[no frames]")
		expect(t, rule+" after a rule", apply(t, load(t, `function frame() end`, rule), roundOf("a;b")), "[no frames]")
	}
}

func TestARuleThatDoesNothingIsPointedOut(t *testing.T) {
	for source, warned := range map[string]bool{
		"": true, "local function stack() end": true, "function stacks() end": true,
		"function report() end": false, `capture("a", "f", "x")`: false,
	} {
		var stderr strings.Builder
		if _, err := tryLoad(t, &stderr, source); err != nil || strings.Contains(stderr.String(), "1.lua does nothing") != warned {
			t.Errorf("%q: %v, %q", source, err, &stderr)
		}
	}
}

func TestReturnedLabelsKeepTheirFrames(t *testing.T) {
	for _, depth := range []int{0, 600} {
		for body, want := range map[string][]int{
			`return "new", s:sub(-2)`:                         {0, 3, 4},
			`return s[#s - 3], s[#s - 2], "new", {s[#s - 1]}`: {1, 2, 0, 3},
			`return s[#s], s[#s - 2]`:                         {4, 2},
			`s[#s - 2] = "new"; return s:sub(-4)`:             {1, 0, 3, 4},
		} {
			round := roundOf(strings.Repeat("outer;", depth) + "f;g;f;h")
			given := round.Samples[0].Stack.Frames()[depth:]
			apply(t, load(t, "function stack(s) "+body+" end"), round)
			var frames []*stacks.Frame
			for _, place := range want {
				frames = append(frames, &stacks.Frame{Label: "new"})
				if place > 0 {
					frames[len(frames)-1] = given[place-1]
				}
			}
			if !reflect.DeepEqual(round.Samples[0].Stack.Frames(), frames) {
				t.Errorf("%s under %d frames: %s does not have the frames %v", body, depth, labelsOf(round), want)
			}
		}
	}
}

func TestChangesToWhatARuleIsGivenDoNotLast(t *testing.T) {
	for _, change := range []string{
		`f.name = "x"`, `f.name = nil`, `f.mark = true`, `f[1] = true`, `f[9000] = true`, `f.inlined = nil; f.mark = true`,
		`setmetatable(f, {__index = {mark = true}})`, `s.frames[1] = nil`, `s[1] = "x"`, `s.vars.sql = "x"`, `s.tid = 0`, `s.find = 0`,
	} {
		rules := load(t, `function stack(s)
			local f = s.frames[1]
			local seen = s[1] .. f.name .. s.vars.sql .. s.tid .. s:find("a") .. tostring(f.mark or f[1] or f[9000])
			`+change+`; return seen end`)
		round, vars := roundOf("a", "a"), map[string]string{"sql": "q"}
		round.Samples[0].Vars, round.Samples[1].Vars = vars, vars
		expect(t, change, apply(t, rules, round), "aaq111nil | aaq111nil")
	}
}

func TestChainedRulesHaveTheirOwnGlobalsAndSeeEarlierLabels(t *testing.T) {
	rules := load(t,
		`shared = "leaked"; string.upper = nil; args.by = nil; function frame(f) return f.label .. "1" end`,
		`function frame(f) return f.name .. "/" .. f.label:upper() end
		 function stack(s) return tostring(shared), args.by, s end`,
		`function stack(s) return s, s.frames[3].file, s.frames[1].label end`)
	expect(t, "chain", apply(t, rules, roundOf("a")), "nil;a=b;a/A1;a.c;nil")
}

func TestAnErrorLeavesTheSamplesThatPassedEveryRule(t *testing.T) {
	rules := load(t, "function stack(s)\n assert(s[1] ~= 'bad', 'no')\n return s end", `function stack(s) return "x", s end`)
	round := roundOf("a", "b", "bad", "c")
	expectError(t, rules.Apply(round), "run rule: 1.lua:2: no")
	expect(t, "kept", labelsOf(round), "x;a | x;b")
}

func TestReport(t *testing.T) {
	var stderr strings.Builder
	rules, err := tryLoad(t, &stderr, `print("top")
		function stack(s) return s[1] ~= "idle" and s:from("^[^x]") end
		function report(rows, run)
			for _, row in ipairs(rows) do print(row.count, table.concat(row, ";"), row:find("b")) end
			print(run.samples, run.dropped, run.seconds)
		end`, `function frame(f) if f.name == "c" then print("frame", f.name) end return f.label end`)
	if err != nil {
		t.Fatal(err)
	}
	weighted := roundOf("c", "idle", "a")
	weighted.Samples[0].Count, weighted.Samples[1].Count = 2.5, 3
	got := reportOn(t, rules, roundOf("a;b", "x;a;b", "idle", "d"), weighted)
	expect(t, "report", got, "2.5\tc\tnil\n2\ta;b\t2\n1\ta\tnil\n1\td\tnil\n6.5\t4\t1.5\n")
	expect(t, "a second writer", reportOn(t, rules), "0\t0\t1.5\n")
	expect(t, "stderr", stderr.String(), "top\nframe\tc\n")
	if load(t, "tidy").Reporter() != nil {
		t.Error("a rule without report has a reporter")
	}
}

func TestPrintedNamesCannotDriveATerminal(t *testing.T) {
	var stderr strings.Builder
	rules, err := tryLoad(t, &stderr, `function stack(s) print(s[1], "a\nb"); return s end
		function report(rows) print(rows[1][1], "a\nb") end`)
	if err != nil {
		t.Fatal(err)
	}
	const want = "?[2J?? ?é\uFFFD\ta\nb\n"
	expect(t, "report", reportOn(t, rules, roundOf("\x1b[2J\a\u009b\r\u202eé\x9b")), want)
	expect(t, "stderr", stderr.String(), want)
}

func TestCaptures(t *testing.T) {
	const sql = `capture("sql", "dispatch_command", "packet")`
	got := load(t, sql+`capture("n", "f", "p->n")`, sql).Captures()
	expect(t, "captures", fmt.Sprint(got), "[{sql dispatch_command packet} {n f p->n}]")
	expect(t, "a global, with an alternative", fmt.Sprint(load(t, `capture("n", "", "a", "b")`).Captures()), "[{n  a} {n  b}]")
}

func TestBadScriptsFailToLoad(t *testing.T) {
	for want, sources := range map[string][]string{
		"1.lua:2: syntax error near '='":         {"\nx = = 1"},
		"1.lua:2: syntax error at the end":       {"function f()\n  x = 1\n\n"},
		"1.lua:1: unterminated string near 'a'":  {"x = 'a\ny = 1"},
		"1.lua:2: no loop to break":              {"\nbreak"},
		"1.lua:1: Lua 5.1 has no goto":           {"goto x; ::x::"},
		"2.lua:3: attempt to index":              {"", "\n\nx = y.z"},
		"1.lua:1: capture takes three strings":   {`capture("a", "f")`},
		`2.lua:1: capture "a" is already`:        {`capture("a", "f", "x")`, `capture("a", "f", "y")`},
		`1.lua: the global "stack" is a hook`:    {`stack = {}`},
		"both 1.lua and stuck define report":     {`function report() end`, "stuck"},
		"1.lua: script is larger than 1 MiB":     {strings.Repeat("\n", 1<<20+1)},
		"1.lua:1: code is nested too deeply":     {"x = " + strings.Repeat("not ", 200000) + "1"},
		"1.lua:1: constructor has more than 250": {"x = {" + strings.Repeat("1,", 26000) + "}"},
	} {
		_, err := tryLoad(t, io.Discard, sources...)
		expectError(t, err, "load rule: "+want)
	}
	for name, want := range map[string]string{
		"lock": `no built-in rule "lock" (there are blame, busy, locks,`, "none.lua": "no such file", "./": "is a directory", "": "needs a /",
	} {
		_, err := Load([]string{name}, nil)
		expectError(t, err, want)
	}
}

func TestScriptsAsEditorsSaveThem(t *testing.T) {
	const clean = "-- note\nfunction stack(s)\n  assert(s[1] == 'a')\n  return [[\nx\ny]] .. 'é\\\nz'\nend"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, source := range []string{
		clean, wide, "\uFEFF" + clean + "\n\n", "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"), "#!/usr/bin/lua " + clean,
	} {
		rules := load(t, source)
		expect(t, source, apply(t, rules, roundOf("a")), "x\nyé\nz")
		expectError(t, rules.Apply(roundOf("b")), "1.lua:3: ")
	}
}

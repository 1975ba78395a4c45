package lua51

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

var seeds = flag.Uint64("seeds", 3, "batches of random programs to compare with Lua 5.1")

// grammar makes random text by replacing each <name> with one of its choices. The first few
// choices of a name lead to an end.
type grammar map[string][]string

var placeholder = regexp.MustCompile(`<[a-z]+>`)

func (g grammar) expand(random *rand.Rand, text string, depth int) string {
	return placeholder.ReplaceAllStringFunc(text, func(name string) string {
		choices := g[strings.Trim(name, "<>")]
		if depth <= 0 {
			choices = choices[:min(len(choices), 4)]
		}
		return g.expand(random, choices[random.IntN(len(choices))], depth-1)
	})
}

// programs never fail and always end, whatever their variables hold.
var programs = grammar{
	"var":   {"a", "b", "c", "p", "G", "up"},
	"local": {"a", "b", "c"},
	"place": {"<var>", "<var>", "t.x", "t[1]", "t[key(<expr>)]"},
	"const": {"nil", "false", "true", "1", "2", `"s"`},
	"expr": {
		"<var>", "<var>", "<const>", "<place>", "<expr> and <expr>", "<expr> or <expr>", "(<expr> or <expr>) and <expr>",
		"<expr> and <expr> or <expr>", "not <expr>", "(<expr>)", "(<expr> == <expr>)", "(<expr> ~= <expr>)",
		"(key(<expr>) <= 2)", "(key(<expr>) + key(<expr>) * 2)", "-key(<expr>)", "id(<list>)", "t:method(<list>)", "...", "(...)",
		"(show(<expr>) .. show(<expr>) .. 1)", "#show(<list>)", "({<list>})[2]", "({<expr>, k = <expr>}).k",
		"(function(...) return <list> end)(<list>)", "select('#', <list>)",
	},
	"list":  {"<expr>", "<expr>, <expr>", "<expr>, <expr>, <expr>"},
	"block": {"<stmt>", "<stmt>; <stmt>", "<stmt>; <stmt>; <stmt>"},
	"loop":  {"<block>", "<block>; if <expr> then <block>; break end; <block>", "if <expr> then break end", "<block>; break", "break"},
	"stmt": {
		"<place> = <expr>", "<place>, <place> = <list>", "local <local> = <expr>", "note(<list>)",
		"<var>, <var>, <place> = <list>", "local <local>, <local> = <list>", "local <local>", "do <block> end",
		"if <expr> then <block> end", "if <expr> then <block> elseif <expr> then <block> else <block> end", "if <expr> then else end",
		"for <local> = 1, key(<expr>) do <loop> end", "for <local>, <local> in next, {1, 2} do <loop> end",
		"for <local> in ipairs{1, 2} do <loop> end", "while fuel() and (<expr>) do <loop> end", "repeat <block> until not fuel() or <expr>",
		"keep(function(...) <local> = <expr>; return a, b, c end)", "keep(function() return a, b, c, p end)",
		"pcall(function(...) <block>; error('x') end, <list>)", "if <expr> then return <list> end",
	},
}

const programHelpers = `
local up, kept, left, t
function id(...) return ... end
function key(v) return v == nil and 1 or v == false and 2 or 3 end
function show(...)
  local parts = {}
  for i = 1, select("#", ...) do parts[i] = tostring((select(i, ...))):sub(1, 20):gsub("^%-0$", "0") end
  return table.concat(parts, ",")
end
function note(...) print(show(...)) end
function fuel() left = left - 1; return left > 0 end
function keep(f) kept[#kept + 1] = f end
function try(name, f)
  G, up, kept, left, t = "G", "up", {}, 5, {method = function(_, ...) return ... end}
  note(name, f("p", 8, 9))
  for _, k in ipairs(kept) do note(k(7)) end
  note(name, G, up, t.x, t[1], t[2], t[3])
end
`

func TestRandomProgramsGiveTheResultsOfLua51(t *testing.T) {
	for seed := range *seeds {
		random := rand.New(rand.NewPCG(seed, 1))
		source := programHelpers
		for i := range 150 {
			body := programs.expand(random, "<block>; <block>", 6)
			source += fmt.Sprintf("try(%d, function(p, ...) local a, b, c = 1, false; %s; return a, b, c, p end)\n", i, body)
		}
		compareWithLua(t, source)
		if t.Failed() {
			t.Fatalf("seed %d:\n%s", seed, source)
		}
	}
}

var patterns = grammar{
	"text":    {"<letter><letter>", "<letter>", "", "<text><text><letter>", "<text><text>"},
	"letter":  {"a", "b", "1", " ", "(", ")", "-", "A"},
	"class":   {"a", "b", ".", "%a", "%D", "%(", "[ab]", "[^a]", "[a-c1]", "[%s-]", "-", "]"},
	"repeats": {"", "*", "+", "-", "?"},
	"items": {
		"<class>", "<class><repeats>", "<class><repeats>", "()", "<items><items>", "<items><items><items>", "(<items>)",
		"%b()", "%f[%w]", "%1", "^<items>", "<items>$",
	},
}

func TestRandomPatternsGiveTheResultsOfLua51(t *testing.T) {
	for seed := range *seeds {
		random := rand.New(rand.NewPCG(seed, 2))
		source := `local function note(ok, ...) if ok then print(...) else print("error") end end
			local function try(s, p) print(s, p); note(pcall(s.find, s, p)); note(pcall(s.gsub, s, p, "[%1]")) end`
		for range 1000 {
			source += patterns.expand(random, "\ntry('<text><text><text>', '<items><items>')", 4)
		}
		compareWithLua(t, source)
	}
}

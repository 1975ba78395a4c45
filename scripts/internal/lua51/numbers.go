package lua51

import (
	"errors"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

const spaces = " \t\n\v\f\r"

// parseNumber reads a number as C's strtod does.
func parseNumber(s string) (float64, bool) {
	s = strings.Trim(s, spaces)
	if strings.Contains(s, "_") {
		return 0, false
	}
	if strings.ContainsAny(s, "xX") && !strings.ContainsAny(s, "pP") {
		s += "p0"
	}
	n, err := strconv.ParseFloat(s, 64)
	return n, err == nil || errors.Is(err, strconv.ErrRange)
}

// formatNumber writes a number as C's %.14g does.
func formatNumber(n float64) string {
	if n == math.Trunc(n) && n != 0 && math.Abs(n) < 1e14 {
		return strconv.FormatInt(int64(n), 10)
	}
	return directive{precision: 14, verb: 'g'}.float(n)
}

func toNumber(v lua.LValue) (float64, bool) {
	switch v := v.(type) {
	case lua.LNumber:
		return float64(v), true
	case lua.LString:
		return parseNumber(string(v))
	}
	return 0, false
}

func toString(v lua.LValue) (string, bool) {
	switch v := v.(type) {
	case lua.LString:
		return string(v), true
	case lua.LNumber:
		return formatNumber(float64(v)), true
	}
	return "", false
}

func checkString(ls *lua.LState, arg int) string {
	s, ok := toString(ls.Get(arg))
	if !ok {
		ls.TypeError(arg, lua.LTString)
	}
	return s
}

func optString(ls *lua.LState, arg int, otherwise string) string {
	if ls.Get(arg) == lua.LNil {
		return otherwise
	}
	return checkString(ls, arg)
}

func checkNumber(ls *lua.LState, arg int) float64 {
	n, ok := toNumber(ls.Get(arg))
	if !ok {
		ls.TypeError(arg, lua.LTNumber)
	}
	return n
}

// checkInt returns an argument as an integer that is safe to add to another.
func checkInt(ls *lua.LState, arg int) int {
	n := checkNumber(ls, arg)
	if math.IsNaN(n) {
		return 0
	}
	return int(max(-1<<53, min(n, 1<<53)))
}

func optInt(ls *lua.LState, arg, otherwise int) int {
	if ls.Get(arg) == lua.LNil {
		return otherwise
	}
	return checkInt(ls, arg)
}

func baseToNumber(ls *lua.LState) int {
	base := optInt(ls, 2, 10)
	if base == 10 {
		if n, ok := toNumber(ls.CheckAny(1)); ok {
			return give(ls, lua.LNumber(n))
		}
		return give(ls, lua.LNil)
	}
	if base < 2 || base > 36 {
		ls.ArgError(2, "base out of range")
	}
	digits := strings.TrimPrefix(strings.ToLower(strings.Trim(checkString(ls, 1), spaces)), "+")
	if base == 16 {
		digits = strings.TrimPrefix(digits, "0x")
	}
	n, err := strconv.ParseUint(digits, base, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return give(ls, lua.LNil)
	}
	return give(ls, lua.LNumber(n))
}

// arithmetic is the metamethods of strings. Without them gopher-lua takes "010" for octal.
var arithmetic = map[string]func(a, b float64) float64{
	"__add": func(a, b float64) float64 { return a + b },
	"__sub": func(a, b float64) float64 { return a - b },
	"__mul": func(a, b float64) float64 { return a * b },
	"__div": func(a, b float64) float64 { return a / b },
	"__mod": func(a, b float64) float64 { return a - math.Floor(a/b)*b },
	"__pow": math.Pow,
	"__unm": func(a, _ float64) float64 { return -a },
}

func stringArithmetic(event string) lua.LGFunction {
	return func(ls *lua.LState) int {
		left, right := ls.Get(1), ls.Get(-1)
		a, leftOK := toNumber(left)
		b, rightOK := toNumber(right)
		if leftOK && rightOK {
			return give(ls, lua.LNumber(arithmetic[event](a, b)))
		}
		if method := ls.GetMetaField(right, event); method != lua.LNil && right.Type() != lua.LTString {
			return give(ls, callOne(ls, method, left, right))
		}
		if leftOK {
			left = right
		}
		ls.RaiseError("attempt to perform arithmetic on a %s value", left.Type())
		return 0
	}
}

func (vm *VM) openMath() {
	lua.OpenMath(vm.State)
	library := vm.State.GetGlobal("math").(*lua.LTable)
	random := rand.NewPCG(0, 0)
	vm.State.SetFuncs(library, map[string]lua.LGFunction{
		"log10":  mathLog10,
		"random": func(ls *lua.LState) int { return mathRandom(ls, rand.New(random).Float64()) },
		"randomseed": func(ls *lua.LState) int {
			random.Seed(uint64(checkInt(ls, 1)), 0)
			return 0
		},
	})
	library.ForEach(func(_, v lua.LValue) {
		if fn, ok := v.(*lua.LFunction); ok {
			fn.GFunction = withNumbers(fn.GFunction)
		}
	})
	library.RawSetString("mod", library.RawGetString("fmod"))
	library.RawSetString("huge", lua.LNumber(math.Inf(1)))
}

// withNumbers converts the arguments that are numerals before a function sees them.
func withNumbers(fn lua.LGFunction) lua.LGFunction {
	return func(ls *lua.LState) int {
		for i := 1; i <= ls.GetTop(); i++ {
			if ls.Get(i).Type() == lua.LTString {
				ls.Replace(i, lua.LNumber(checkNumber(ls, i)))
			}
		}
		return fn(ls)
	}
}

// mathLog10 is exact for powers of ten, where Go's gives 2.9999999999999996 for 1000.
func mathLog10(ls *lua.LState) int {
	n := checkNumber(ls, 1)
	log := math.Log10(n)
	if whole := math.Round(log); math.Abs(whole) < 300 && math.Pow10(int(whole)) == n {
		log = whole
	}
	return give(ls, lua.LNumber(log))
}

func mathRandom(ls *lua.LState, fraction float64) int {
	if ls.GetTop() == 0 {
		return give(ls, lua.LNumber(fraction))
	}
	low, high := 1, checkInt(ls, 1)
	if ls.GetTop() > 1 {
		low, high = high, checkInt(ls, 2)
	}
	if low > high {
		ls.ArgError(ls.GetTop(), "interval is empty")
	}
	return give(ls, lua.LNumber(low+int(fraction*float64(high-low+1))))
}

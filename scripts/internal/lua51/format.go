package lua51

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// directive is one conversion of C's printf, such as %-8.3f. A precision of -1 is none.
type directive struct {
	flags            string
	width, precision int
	verb             byte
}

var quoter = strings.NewReplacer(`"`, `\"`, `\`, `\\`, "\n", "\\\n", "\r", `\r`, "\x00", `\000`)

func stringFormat(ls *lua.LState) int {
	format := checkString(ls, 1)
	out := buffer{ls: ls}
	for arg := 2; ; {
		before, after, found := strings.Cut(format, "%")
		out.add(before)
		if !found {
			return give(ls, out.value())
		}
		if format, found = strings.CutPrefix(after, "%"); found {
			out.add("%")
			continue
		}
		var d directive
		d, format = parseDirective(ls, after)
		out.add(d.convert(ls, arg))
		arg++
	}
}

func parseDirective(ls *lua.LState, s string) (d directive, rest string) {
	rest = strings.TrimLeft(s, "-+ #0")
	d = directive{flags: s[:len(s)-len(rest)], precision: -1}
	digits := func() (n int) {
		for count := 0; isDigit(byteAt(rest, 0)); count++ {
			if count == 2 {
				ls.RaiseError("invalid format (width or precision too long)")
			}
			n, rest = n*10+int(rest[0]-'0'), rest[1:]
		}
		return n
	}
	d.width = digits()
	if byteAt(rest, 0) == '.' {
		rest = rest[1:]
		d.precision = digits()
	}
	if rest == "" {
		ls.RaiseError("invalid option '%s' to 'format'", "%")
	}
	d.verb = rest[0]
	return d, rest[1:]
}

func (d directive) has(flag byte) bool { return strings.IndexByte(d.flags, flag) >= 0 }

func (d directive) convert(ls *lua.LState, arg int) string {
	switch d.verb {
	case 'c':
		return d.pad("", string([]byte{byte(checkInt(ls, arg))}), false)
	case 'd', 'i', 'o', 'u', 'x', 'X':
		return d.integer(checkNumber(ls, arg))
	case 'e', 'E', 'f', 'g', 'G':
		return d.float(checkNumber(ls, arg))
	case 'q':
		return `"` + quoter.Replace(checkString(ls, arg)) + `"`
	case 's':
		s := checkString(ls, arg)
		if d.precision >= 0 {
			s = s[:min(len(s), d.precision)]
		}
		return d.pad("", s, false)
	}
	ls.RaiseError("invalid option '%%%c' to 'format'", d.verb)
	return ""
}

func (d directive) sign(negative bool) string {
	switch {
	case negative:
		return "-"
	case d.has('+'):
		return "+"
	case d.has(' '):
		return " "
	}
	return ""
}

// pad fills the width. Zeros, where they are allowed and asked for, go after the prefix.
func (d directive) pad(prefix, body string, zeros bool) string {
	missing := max(d.width-len(prefix)-len(body), 0)
	switch {
	case d.has('-'):
		return prefix + body + strings.Repeat(" ", missing)
	case zeros && d.has('0'):
		return prefix + strings.Repeat("0", missing) + body
	}
	return strings.Repeat(" ", missing) + prefix + body
}

func (d directive) integer(n float64) string {
	bits, base, prefix := uint64(int64(n)), 10, ""
	switch d.verb {
	case 'd', 'i':
		if prefix = d.sign(int64(bits) < 0); prefix == "-" {
			bits = -bits
		}
	case 'o':
		base = 8
	case 'x', 'X':
		base = 16
	}
	if n >= 1<<63 && d.verb != 'd' && d.verb != 'i' {
		bits = uint64(n)
	}
	digits := strings.TrimPrefix(strconv.FormatUint(bits, base), "0")
	least := d.precision
	if least < 0 {
		least = 1
	}
	if d.has('#') && base == 8 {
		least = max(least, len(digits)+1)
	} else if d.has('#') && base == 16 && bits != 0 {
		prefix = "0x"
	}
	return d.inCase(d.pad(prefix, strings.Repeat("0", max(least-len(digits), 0))+digits, d.precision < 0))
}

func (d directive) float(n float64) string {
	sign := d.sign(math.Signbit(n))
	if math.IsNaN(n) {
		return d.inCase(d.pad(sign, "nan", false))
	}
	if math.IsInf(n, 0) {
		return d.inCase(d.pad(sign, "inf", false))
	}
	if d.precision < 0 {
		d.precision = 6
	}
	return fmt.Sprintf("%"+d.flags+"*.*"+string(d.verb), d.width, d.precision, n) // For these verbs, fmt does as C does.
}

func (d directive) inCase(s string) string {
	if d.verb < 'a' {
		return strings.ToUpper(s)
	}
	return s
}

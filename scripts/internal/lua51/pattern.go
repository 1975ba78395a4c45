package lua51

import (
	"strings"

	lua "github.com/yuin/gopher-lua"
)

const (
	maxCaptures     = 32
	maxPatternDepth = 5000
	noMatch         = -1
	// The end of a capture is one of these until, or unless, it closes over text.
	openCapture, positionCapture = -1, -2
)

// matcher matches Lua patterns by backtracking, with nothing to compile. Its methods take an
// offset i in the text and p in the pattern, and return where the match ends, or noMatch.
type matcher struct {
	vm            *VM
	ls            *lua.LState
	text, pattern string
	anchored      bool
	depth         int

	// start, end and the first count captures describe the latest match.
	start, end int
	count      int
	captures   [maxCaptures]struct{ start, end int32 }
}

func (m *matcher) fail(message string) { m.ls.RaiseError("%s", message) }

func (m *matcher) takeAnchor() { m.pattern, m.anchored = strings.CutPrefix(m.pattern, "^") }

// find looks for the first match at or after an offset.
func (m *matcher) find(from int) bool {
	first, known := m.firstByte()
	for m.start = from; m.start <= len(m.text); m.start++ {
		if known {
			skip := strings.IndexByte(m.text[m.start:], first)
			if skip < 0 {
				break
			}
			m.start += skip
		}
		m.count, m.depth = 0, 0
		if m.end = m.match(m.start, 0); m.end != noMatch {
			return true
		}
		if m.anchored {
			break
		}
	}
	return false
}

// firstByte returns the byte that every match starts with, if that is plain to see and worth a search.
func (m *matcher) firstByte() (first byte, known bool) {
	first, rest := byteAt(m.pattern, 0), 1
	switch {
	case m.anchored || m.pattern == "" || strings.IndexByte(".[()$", first) >= 0:
		return 0, false
	case strings.HasPrefix(m.pattern, "%b"):
		return byteAt(m.pattern, 2), len(m.pattern) >= 4
	case first == '%':
		first, rest = byteAt(m.pattern, 1), 2
		if first == 0 || isLetter(first) || isDigit(first) {
			return 0, false
		}
	}
	return first, strings.IndexByte("*?-", byteAt(m.pattern, rest)) < 0
}

func (m *matcher) match(i, p int) int {
	m.vm.checkStop(m.ls)
	m.depth++
	if m.depth > maxPatternDepth {
		m.fail("pattern too complex")
	}
	end := m.sequence(i, p)
	m.depth--
	return end
}

func (m *matcher) sequence(i, p int) int {
	for i != noMatch && p < len(m.pattern) {
		c, next := m.pattern[p], byteAt(m.pattern, p+1)
		switch {
		case c == '(' && next == ')':
			return m.open(i, p+2, positionCapture)
		case c == '(':
			return m.open(i, p+1, openCapture)
		case c == ')':
			return m.close(i, p+1)
		case c == '$' && p+1 == len(m.pattern):
			if i < len(m.text) {
				return noMatch
			}
			return i
		case c == '%' && next == 'b':
			i, p = m.balanced(i, p+2), p+4
		case c == '%' && next == 'f':
			i, p = m.frontier(i, p+2)
		case c == '%' && isDigit(next):
			i, p = m.backReference(i, int(next)-'1'), p+2
		default:
			end := m.classEnd(p)
			switch byteAt(m.pattern, end) {
			case '?':
				return m.longest(i, p, end, 0, 1)
			case '*':
				return m.longest(i, p, end, 0, len(m.text))
			case '+':
				return m.longest(i, p, end, 1, len(m.text))
			case '-':
				return m.shortest(i, p, end)
			}
			if !m.accepts(i, p, end) {
				return noMatch
			}
			i, p = i+1, end
		}
	}
	return i
}

// longest repeats the class pattern[p:end] as often as the rest of the pattern allows.
func (m *matcher) longest(i, p, end, least, most int) int {
	n := 0
	for n < most && m.accepts(i+n, p, end) {
		n++
	}
	for ; n >= least; n-- {
		if rest := m.match(i+n, end+1); rest != noMatch {
			return rest
		}
	}
	return noMatch
}

func (m *matcher) shortest(i, p, end int) int {
	for ; ; i++ {
		if rest := m.match(i, end+1); rest != noMatch || !m.accepts(i, p, end) {
			return rest
		}
	}
}

func (m *matcher) open(i, p int, kind int32) int {
	if m.count == maxCaptures {
		m.fail("too many captures")
	}
	m.captures[m.count].start, m.captures[m.count].end = int32(i), kind
	m.count++
	end := m.match(i, p)
	if end == noMatch {
		m.count--
	}
	return end
}

func (m *matcher) close(i, p int) int {
	n := m.count - 1
	for n >= 0 && m.captures[n].end != openCapture {
		n--
	}
	if n < 0 {
		m.fail("invalid pattern capture")
	}
	m.captures[n].end = int32(i)
	end := m.match(i, p)
	if end == noMatch {
		m.captures[n].end = openCapture
	}
	return end
}

func (m *matcher) balanced(i, p int) int {
	if p+1 >= len(m.pattern) {
		m.fail("unbalanced pattern")
	}
	if i == len(m.text) || m.text[i] != m.pattern[p] {
		return noMatch
	}
	for depth := 1; i+1 < len(m.text); {
		switch i++; m.text[i] {
		case m.pattern[p+1]:
			depth--
			if depth == 0 {
				return i + 1
			}
		case m.pattern[p]:
			depth++
		}
	}
	return noMatch
}

func (m *matcher) frontier(i, p int) (int, int) {
	if byteAt(m.pattern, p) != '[' {
		m.fail("missing '[' after '%f' in pattern")
	}
	end := m.classEnd(p)
	if set := m.pattern[p+1 : end-1]; m.inSet(byteAt(m.text, i-1), set) || !m.inSet(byteAt(m.text, i), set) {
		return noMatch, end
	}
	return i, end
}

func (m *matcher) backReference(i, n int) int {
	if n < 0 || n >= m.count || m.captures[n].end == openCapture {
		m.fail("invalid capture index")
	}
	c := m.captures[n]
	if c.end == positionCapture || !strings.HasPrefix(m.text[i:], m.text[c.start:c.end]) {
		return noMatch
	}
	return i + int(c.end-c.start)
}

// classEnd returns the end of the single-character class that starts at p.
func (m *matcher) classEnd(p int) int {
	switch m.pattern[p] {
	case '%':
		if p+1 == len(m.pattern) {
			m.fail("malformed pattern (ends with '%')")
		}
		return p + 2
	case '[':
		p++
		if byteAt(m.pattern, p) == '^' {
			p++
		}
		for first := p; p == first || byteAt(m.pattern, p) != ']'; p++ {
			if p >= len(m.pattern) {
				m.fail("malformed pattern (missing ']')")
			}
			if m.pattern[p] == '%' {
				p++
			}
		}
	}
	return p + 1
}

// accepts says whether the class pattern[p:end] matches the character at i.
func (m *matcher) accepts(i, p, end int) bool {
	if i >= len(m.text) {
		return false
	}
	switch c := m.text[i]; m.pattern[p] {
	case '.':
		return true
	case '%':
		return inClass(c, m.pattern[p+1])
	case '[':
		return m.inSet(c, m.pattern[p+1:end-1])
	default:
		return c == m.pattern[p]
	}
}

// inSet takes a set without its brackets.
func (m *matcher) inSet(c byte, set string) bool {
	m.vm.checkStop(m.ls)
	set, negated := strings.CutPrefix(set, "^")
	found := false
	for set != "" && !found {
		switch {
		case set[0] == '%' && len(set) > 1:
			found, set = inClass(c, set[1]), set[2:]
		case len(set) > 2 && set[1] == '-':
			found, set = set[0] <= c && c <= set[2], set[3:]
		default:
			found, set = c == set[0], set[1:]
		}
	}
	return found != negated
}

// inClass says whether c is in the class that follows a percent sign, in the C locale.
func inClass(c, class byte) bool {
	const lowerCase = 'a' - 'A'
	var in bool
	switch class | lowerCase {
	case 'a':
		in = isLetter(c)
	case 'c':
		in = c < ' ' || c == 0x7f
	case 'd':
		in = isDigit(c)
	case 'l':
		in = 'a' <= c && c <= 'z'
	case 'p':
		in = ' ' < c && c < 0x7f && !isLetter(c) && !isDigit(c)
	case 's':
		in = c == ' ' || '\t' <= c && c <= '\r'
	case 'u':
		in = 'A' <= c && c <= 'Z'
	case 'w':
		in = isLetter(c) || isDigit(c)
	case 'x':
		in = isDigit(c) || 'a' <= c|lowerCase && c|lowerCase <= 'f'
	case 'z':
		in = c == 0
	default:
		return c == class
	}
	return in == (class&lowerCase != 0)
}

func isLetter(c byte) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
func isDigit(c byte) bool  { return '0' <= c && c <= '9' }

// byteAt returns 0 outside the string.
func byteAt(s string, i int) byte {
	if i < 0 || i >= len(s) {
		return 0
	}
	return s[i]
}

// capture returns a capture of the latest match. Without any, the whole match is the first.
func (m *matcher) capture(n int) lua.LValue {
	if n >= m.count {
		if n > 0 {
			m.fail("invalid capture index")
		}
		return lua.LString(m.text[m.start:m.end])
	}
	c := m.captures[n]
	switch c.end {
	case openCapture:
		m.fail("unfinished capture")
	case positionCapture:
		return lua.LNumber(c.start + 1)
	}
	return lua.LString(m.text[c.start:c.end])
}

func (m *matcher) pushCaptures(count int) int {
	for n := range count {
		m.ls.Push(m.capture(n))
	}
	return count
}

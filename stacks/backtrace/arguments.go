package backtrace

import "strings"

// argumentList is where gdb's "(a=1, b=2)" lies in a frame's text. Its zero value is no list.
type argumentList struct {
	// start is at the opening parenthesis. end is after the closing one, or at the end of the text.
	start, end int
	// What is still open at the end of the text, if the list is not closed.
	parentheses int
	inString    bool
}

// scanArguments follows the list that opens at text[start]. A parenthesis in a string or in a
// character such as '(' does not count.
func scanArguments(text string, start int) argumentList {
	list := argumentList{start: start, end: len(text)}
	for i := start; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			list.inString = !list.inString
		case list.inString:
		case c == '\'' && i+2 < len(text) && text[i+2] == '\'':
			i += 2
		case c == '(':
			list.parentheses++
		case c == ')':
			list.parentheses--
			if list.parentheses == 0 {
				list.end = i + 1
				return list
			}
		}
	}
	return list
}

func (a argumentList) found() bool  { return a.end > a.start }
func (a argumentList) closed() bool { return a.parentheses == 0 }
func (a argumentList) empty() bool  { return a.closed() && a.end-a.start == len("()") }

// withoutValues returns a text that is read as the given one is, but has none of the values of a
// list that is still open. So a list of thousands of lines is scanned only once.
func (a argumentList) withoutValues(text string) string {
	const maxNesting = 64
	if a.closed() {
		return text
	}
	text = text[:a.start] + strings.Repeat("(", min(a.parentheses, maxNesting)) + "..."
	if a.inString {
		text += `"`
	}
	return text
}

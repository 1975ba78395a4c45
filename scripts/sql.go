package scripts

import (
	"regexp"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// The tokens of SQL that a statement's shape depends on. A captured statement may be cut anywhere, so
// a string or a comment may run to its end.
const (
	sqlSpace  = `\s+|--[^\n]*|/\*.*?(?:\*/|$)`
	sqlNumber = `0[xXbBoO]\w+|(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?`
	sqlWord   = `[\pL_$][\pL\d_$]*`
	// In a plain string only a doubled quote does not end it. In an escaped one, a backslash protects a character too.
	sqlPlain   = `'(?:[^']|'')*'?`
	sqlEscaped = `'(?:[^'\\]|''|\\.?)*'?`
)

// sqlDialects holds a pattern for the next token. Its groups are space, a literal, and the start of a
// string in dollar quotes.
var sqlDialects = map[string]*regexp.Regexp{
	"postgres": regexp.MustCompile(`(?s)^(?:(` + sqlSpace + `)|([eE]` + sqlEscaped + `|(?:[bBxXnN]|[uU]&)?` + sqlPlain + `|\$\d+|` + sqlNumber + `)` +
		`|(\$[\pL\d_]*\$)|` + sqlWord + `|"[^"]*"|.)`),
	"mysql": regexp.MustCompile(`(?s)^(?:(` + strings.Replace(sqlSpace, "--", `(?:--\s|#)`, 1) + `)|([bBxXnN]?` + sqlEscaped + `|"(?:[^"\\]|""|\\.?)*"?|` + sqlNumber + `)` +
		`|(\b\B)|` + sqlWord + "|`[^`]*`|.)"),
}

var (
	// A minus after an operator, a bracket or a comma belongs to the number.
	signedLiteral = regexp.MustCompile(`([-+*/=<>(,] ?)-\?`)
	literalList   = regexp.MustCompile(`(?i)(\bin ?\(|\barray ?\[) ?\?(?: ?, ?\?)* ?(?:,? ?$|([\])]))`)
	furtherRows   = regexp.MustCompile(`(?i)(\bvalues ?\((?:[^()]|\([^()]*\))*\)) ?,(?: ?\((?:[^()]|\([^()]*\))*\),?)*(?: ?\(.*$)?`)
)

// sqlShape returns a statement without what tells one run of it from the next: each literal becomes a ?,
// and comments, further rows and the lengths of lists go.
func sqlShape(statement string, next *regexp.Regexp) string {
	var shape []byte
	for statement != "" {
		token := next.FindStringSubmatch(statement)
		statement = statement[len(token[0]):]
		switch {
		case token[1] != "":
			if len(shape) > 0 && shape[len(shape)-1] != ' ' {
				shape = append(shape, ' ')
			}
		case token[2] != "":
			shape = append(shape, '?')
		case token[3] != "":
			_, statement, _ = strings.Cut(statement, token[3])
			shape = append(shape, '?')
		default:
			shape = append(shape, token[0]...)
		}
	}
	// The patterns are slow, and a server's statements mostly lack what they look for.
	text := string(shape)
	if strings.Contains(text, "-?") {
		text = signedLiteral.ReplaceAllString(text, "$1?")
	}
	if strings.ContainsAny(text, "([") {
		text = literalList.ReplaceAllString(text, "$1...$2")
		text = furtherRows.ReplaceAllString(text, "$1")
	}
	return strings.TrimRight(text, "; ")
}

// luaSQLShape is Lua's sql.shape(statement, dialect).
func luaSQLShape(ls *lua.LState) int {
	const longest = 64 << 10
	statement := ls.CheckString(1)
	dialect := sqlDialects[ls.CheckString(2)]
	if dialect == nil {
		ls.ArgError(2, `the dialect is "postgres" or "mysql"`)
	}
	ls.Push(lua.LString(sqlShape(statement[:min(len(statement), longest)], dialect)))
	return 1
}

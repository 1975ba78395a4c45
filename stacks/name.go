package stacks

import (
	"regexp"
	"strings"

	"pmprof/stacks/linkname"
)

// maxDecorations is more than a name gathers, as f.constprop.0.isra.0.cold does.
const maxDecorations = 8

var (
	// A symbol version (@@GLIBC_2.34), a Rust hash, and the copies that compilers make of a function.
	decoration = regexp.MustCompile(`(@@?[A-Z][\w.]*|::h[0-9a-f]{16}| \[clone [^\]]*\]|` +
		`\.(` + strings.Join(linkname.CloneKinds, "|") + `)\.\d+|\.localalias)$`)
	// gdb drops the number of a copy when it takes the symbol for Ada's.
	unnumberedClone = regexp.MustCompile(`\.(isra|part|constprop|lto_priv|cold)$`)
	abiTag          = regexp.MustCompile(`\[abi:\w+\]`)
	qualifiers      = regexp.MustCompile(`^( ?(const\b|volatile\b|restrict\b|noexcept\b|&))*`)
	// gdb shows the hash of each crate in a name of Rust's v0 mangling: app[3c1c0a5d2f7b9e41]::main.
	crateHash = regexp.MustCompile(`\[[0-9a-f]{10,16}\]::`)
	// An operator's symbol, or the space before its word, as in "operator new".
	operator = regexp.MustCompile(`^operator( ?(\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?)( <)?| )`)
)

// ShortName returns the function's name without parameter lists, return type, symbol version, Rust
// hash or clone suffix. Template arguments stay. A name whose brackets do not pair is not cut.
func (f *Frame) ShortName() string {
	if f.Language != "" {
		return f.Name
	}
	name := f.Name
	for range maxDecorations {
		bare := decoration.ReplaceAllString(name, "")
		if !strings.HasSuffix(f.File, ".go") { // where main.cold is a function of its own
			bare = unnumberedClone.ReplaceAllString(bare, "")
		}
		if bare == name || bare == "" {
			break
		}
		name = bare
	}
	name = crateHash.ReplaceAllString(name, "::")
	return withoutParameters(abiTag.ReplaceAllString(name, ""))
}

// withoutParameters turns "void ns::f<int (*)()>(int) const" into "ns::f<int (*)()>".
func withoutParameters(name string) string {
	if !strings.Contains(name, "(") {
		return name
	}
	var (
		short      []byte
		depth      int // of <> and []
		braces     int // as in {unnamed type#1}
		start      int // in short, after what may be a return type
		inOperator bool
		cut        bool
	)
	for i := 0; i < len(name); {
		token := name[i : i+1]
		switch c := name[i]; {
		case c == 'o' && (i == 0 || !isWordByte(name[i-1])) && operator.MatchString(name[i:]):
			token = operator.FindString(name[i:])
			if strings.HasSuffix(token, " <") && token != "operator <" {
				depth++
			}
			inOperator = inOperator || depth == 0 || strings.HasSuffix(token, " <") && depth == 1
		case c == '(':
			if token = parenthesized(name[i:]); token == "" {
				return name
			}
			if length := parameterList(name, i, len(token)); depth == 0 && length > 0 {
				i, cut = i+length, true
				continue
			}
		case strings.HasPrefix(name[i:], "->"):
			token = "->"
		case c == '<' || c == '[':
			depth++
		case c == '>' || c == ']':
			depth--
		case c == '{':
			braces++
		case c == '}':
			braces--
		case c == ' ' && depth == 0 && braces == 0 && !inOperator:
			start = len(short) + 1
		}
		short = append(short, token...)
		i += len(token)
	}
	switch {
	case depth != 0 || !cut:
		return name
	case short[len(short)-1] == '>': // only a template's name holds its return type
		return string(short[start:])
	}
	return string(short)
}

// parameterList returns the length, with its qualifiers, of the parameter list that the
// parentheses at name[at:at+length] are. It returns 0 if they are something else, as in
// main.(*T).F or (anonymous namespace)::f.
func parameterList(name string, at, length int) int {
	if at == 0 || strings.IndexByte(".: ", name[at-1]) >= 0 {
		return 0
	}
	length += len(qualifiers.FindString(name[at+length:]))
	if rest := name[at+length:]; rest == "" || rest[0] == '#' || rest[0] == '@' || strings.HasPrefix(rest, "::") {
		return length
	}
	return 0
}

// parenthesized returns text up to the match of the parenthesis that starts it, or "" without one.
func parenthesized(text string) string {
	depth := 0
	for i := range len(text) {
		switch text[i] {
		case '(':
			depth++
		case ')':
			depth--
			if depth == 0 {
				return text[:i+1]
			}
		}
	}
	return ""
}

func isWordByte(c byte) bool {
	return c == '_' || c >= 0x80 || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

// The brackets of template arguments, and the operators that look like them.
var angles = regexp.MustCompile(`\boperator ?(<=>|<<=?|>>=?|->|[<>]=?)|->|[<>]`)

// ReplaceTemplateArguments turns "std::map<int, int>::insert" into "std::map" + with + "::insert". Brackets
// that follow no name, as in Rust's "<T as Trait>::f", stay.
func ReplaceTemplateArguments(name, with string) string {
	var short strings.Builder
	depth, kept := 0, 0
	for _, at := range angles.FindAllStringIndex(name, -1) {
		switch token := name[at[0]:at[1]]; {
		case token == "<" && depth > 0:
			depth++
		case token == "<" && at[0] > 0 && name[at[0]-1] != ':':
			short.WriteString(strings.TrimRight(name[kept:at[0]], " ") + with)
			depth = 1
		case token == ">" && depth > 0:
			depth, kept = depth-1, at[1]
		}
	}
	if depth > 0 {
		return name
	}
	return short.String() + name[kept:]
}

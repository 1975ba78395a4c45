package backtrace

import (
	"regexp"
	"strings"
)

// functionName is the start of a frame's text, up to its arguments or its place.
type functionName struct {
	text string
	// outline is the text with its brackets emptied and its operators' symbols dropped:
	// "bool operator< <int>(int) const" has the outline "bool operator<>() const".
	outline string
	// unclosed says that a bracket is still open, so the name is not all there.
	unclosed bool
	// assigns says that there is an "=" in what should be a list of parameter types.
	assigns bool
}

var operatorSymbol = regexp.MustCompile(`^operator(\(\)|\[\]|"" ?|<=>|<<=?|>>=?|->\*?|&&|\|\||\+\+|--|[-+*/%^&|!=<>]=?|[~,])`)

// cutName splits a frame's text where the function's name ends. A name can hold spaces and
// parentheses, as std::function<void (int)> does, so only the words outside its brackets can end it.
func cutName(text string) (name functionName, rest string) {
	var (
		outline []byte
		// Within parentheses, < and > may be comparisons. So there only parentheses are counted.
		parentheses, otherBrackets int
		assigns                    bool
	)
	end := 0
	for ; end < len(text); end++ {
		c := text[end]
		outside := parentheses == 0 && otherBrackets == 0
		if outside && (end == 0 || text[end-1] == ' ') && endsName(text[:end], text[end:]) {
			break
		}
		if c == 'o' && strings.HasPrefix(text[end:], "operator") {
			if symbol := operatorSymbol.FindString(text[end:]); symbol != "" {
				end += len(symbol) - 1
				if outside {
					outline = append(outline, "operator"...)
				}
				continue
			}
		}
		switch {
		case c == '(':
			parentheses++
		case c == ')' && parentheses > 0:
			parentheses--
		case c == '=' && parentheses > 0 && otherBrackets == 0:
			isComparison := strings.ContainsAny(text[end-1:end], "<>=!") || strings.HasPrefix(text[end:], "==")
			assigns = assigns || !isComparison
		case parentheses > 0, c == '>' && strings.HasSuffix(text[:end], "-"):
		case c == '<' || c == '[' || c == '{':
			otherBrackets++
		case (c == '>' || c == ']' || c == '}') && otherBrackets > 0:
			otherBrackets--
		}
		if outside || parentheses == 0 && otherBrackets == 0 {
			outline = append(outline, c)
		}
	}
	return functionName{
		text:     strings.TrimSpace(text[:end]),
		outline:  strings.ReplaceAll(strings.TrimSpace(string(outline)), "operator <>", "operator<>"),
		unclosed: parentheses > 0 || otherBrackets > 0,
		assigns:  assigns,
	}, text[end:]
}

// endsName reports whether the word that starts rest is no longer a part of the name before it.
func endsName(name, rest string) bool {
	word, _, _ := strings.Cut(rest, " ")
	switch {
	case word == "(anonymous", strings.HasPrefix(word, "(*"), strings.HasPrefix(word, "(&"), strings.HasSuffix(name, "decltype "):
		return false
	case word == "at", word == "from":
		return name != "" // a function may be called so
	}
	return word == "-" || strings.HasPrefix(word, "(")
}

var (
	// qualifiers follow a parameter list: "f() const [clone .cold]".
	qualifiers = regexp.MustCompile(`\(\)( (const|volatile|noexcept|&&?|\[\]))+`)
	// severalWords matches the kinds of name that have a space outside their brackets: a template
	// with its return type, an operator that is a word or a type, and what the compiler makes up.
	severalWords = regexp.MustCompile(`<>(\[\])?\(\)\S*$` +
		`|^\S*\boperator ((const|volatile|unsigned|signed|long|short) )*\S+( (const|volatile|\(\))\S*)*$` +
		`|^((construction )?vtable|VTT|typeinfo( name)?|guard variable|TLS \w+ function|transaction clone) for \S+$` +
		`|^(non-virtual|virtual|covariant return) thunk to \S+( \S+\(\))?$`)
)

// mayHoldValues reports whether the name seems to run on into arguments or other text with values.
func (n functionName) mayHoldValues() bool {
	return n.unclosed || n.assigns || strings.ContainsAny(n.outline, `="`)
}

// plausible reports whether a compiler could have made the name. That tells a name from a line of
// a log which happens to stand where a name would.
func (n functionName) plausible() bool {
	switch {
	case n.text == "":
		return true
	case n.mayHoldValues(), isDigit(n.text[0]), strings.ContainsAny(n.outline[len(n.outline)-1:], ",:.-!"):
		return false
	case !strings.ContainsAny(n.outline, " \t"):
		return true
	}
	outline := strings.TrimSuffix(qualifiers.ReplaceAllString(n.outline, "()"), " []")
	return !strings.ContainsAny(outline, " \t") || severalWords.MatchString(outline)
}

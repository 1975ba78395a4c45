package linkname

import (
	"slices"
	"strings"
)

// CloneKinds are the words that compilers append to the names of their copies and parts of a function,
// as in parse.part.0.cold.
var CloneKinds = []string{"cold", "part", "isra", "constprop", "lto_priv", "localalias", "llvm", "specialized", "__uniq"}

// Original returns the name of the function that a symbol is a copy or a part of, or else the symbol itself.
func Original(symbol string) string {
	words := strings.Split(symbol, ".")
	for i := 1; i < len(words); i++ {
		// Go's names have dots too, so main.part is a function. A copy has a number, but for two kinds.
		numbered := i+1 < len(words) && isNumber(words[i+1])
		if slices.Contains(CloneKinds, words[i]) && (numbered || words[i] == "cold" || words[i] == "localalias") {
			return strings.Join(words[:i], ".")
		}
	}
	return symbol
}

// IsClone says whether a symbol is a copy or a part of one of the CloneKinds.
func IsClone(symbol, kind string) bool {
	suffixes := symbol[len(Original(symbol)):]
	return slices.Contains(strings.Split(suffixes, "."), kind)
}

func isNumber(word string) bool { return word != "" && strings.Trim(word, "0123456789") == "" }

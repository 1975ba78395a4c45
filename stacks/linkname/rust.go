package linkname

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	rustEscape = regexp.MustCompile(`\$(LT|GT|RF|BP|LP|RP|u[0-9a-f]{2})\$`)
	rustHash   = regexp.MustCompile(`::h[0-9a-f]{16}(\.llvm\.\d+)?$`)
)

// DecodeRust finishes a name of Rust's old mangling that another tool has demangled as if it were C++, and
// returns any other name as it is. perf prints <T as core::Drop>::drop as _$LT$T$u20$as$u20$core..Drop$GT$::drop.
func DecodeRust(name string) string {
	if !strings.Contains(name, "$") || !rustEscape.MatchString(name) {
		return name
	}
	// The demangler decodes the escapes only in a whole symbol, which it knows for Rust's by the hash.
	var symbol strings.Builder
	symbol.WriteString("_ZN")
	for part := range strings.SplitSeq(rustHash.ReplaceAllString(name, ""), "::") {
		fmt.Fprint(&symbol, len(part), part)
	}
	symbol.WriteString("17h0123456789abcdefE")
	if decoded := Demangle(symbol.String()); decoded != symbol.String() {
		return decoded
	}
	return name
}

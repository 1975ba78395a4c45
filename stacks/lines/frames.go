package lines

import (
	"strconv"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// maxNameBits keeps a demangled name under 64 KiB. A crafted one could expand without end.
const maxNameBits = 16

// Demangle returns the name behind a C++ or Rust symbol, and any other text as it is. A suffix such
// as @@GLIBCXX_3.4 or @plt stays.
func Demangle(symbol string) string {
	if !strings.HasPrefix(symbol, "_Z") && !strings.HasPrefix(symbol, "_R") {
		return symbol
	}
	mangled, _, _ := strings.Cut(symbol, "@")
	return demangle.Filter(mangled, demangle.MaxLength(maxNameBits)) + symbol[len(mangled):]
}

// SplitSource takes apart "json.c:120", or "json.c:120:7" with a column. It reports whether the text
// has that form; a time of day does not.
func SplitSource(text string) (file string, line int, ok bool) {
	file = text
	for range 2 {
		rest := strings.TrimRight(file, "0123456789")
		if rest == file || !strings.HasSuffix(rest, ":") {
			break
		}
		line, _ = strconv.Atoi(file[len(rest):])
		file = strings.TrimSuffix(rest, ":")
	}
	return file, line, file != text && strings.Trim(file, "0123456789") != ""
}

package lines

import (
	"strconv"
	"strings"
)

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

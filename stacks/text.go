package stacks

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
)

// Printable returns text that is safe on one line of a terminal or a file: white space of any kind
// becomes a space, other invisible characters become '?', and invalid UTF-8 becomes U+FFFD.
func Printable(text string) string { return printableBut("", text) }

// PrintableLines is like Printable, but keeps tabs and newlines.
func PrintableLines(text string) string { return printableBut("\t\n", text) }

func printableBut(kept, text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r) && strings.ContainsRune(kept, r):
			return r
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsGraphic(r):
			return '?'
		}
		return r
	}, text)
}

// FormatCount writes a count in plain decimals, without the noise that summing fractions leaves.
func FormatCount(count float64) string {
	if count != math.Trunc(count) {
		count, _ = strconv.ParseFloat(strconv.FormatFloat(count, 'e', 12, 64), 64)
	}
	return strconv.FormatFloat(count, 'f', -1, 64)
}

// CountOf returns "1 thread" or "3 threads".
func CountOf[N int | int64 | float64](count N, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return FormatCount(float64(count)) + " " + noun
}

// NameAndID returns "worker (4122)". Without a name, it uses the kind, which is "thread" or "process".
func NameAndID(kind, name string, id int) string {
	if id == 0 {
		return cmp.Or(name, "[unknown "+kind+"]")
	}
	return fmt.Sprintf("%s (%d)", cmp.Or(name, kind), id)
}

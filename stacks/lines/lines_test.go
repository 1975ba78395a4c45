package lines

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestLinesKeepTheirOrderAndNumbers(t *testing.T) {
	const count = 20_000
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "%*sline %06d \r\n\n", i%3, "", i)
	}
	in := NewScanner(io.MultiReader(strings.NewReader(text.String()), iotest.ErrReader(io.ErrUnexpectedEOF)))
	read := 0
	for ; in.Scan(); read++ {
		if string(in.Line) != fmt.Sprintf("line %06d", read) || in.Indent != read%3 || in.Number() != 2*read+1 {
			t.Fatalf("line %d is %q, indented by %d", in.Number(), in.Line, in.Indent)
		}
	}
	if read != count || in.Err() == nil {
		t.Errorf("%d of %d lines, then %v", read, count, in.Err())
	}
}

func TestEveryLineBreakAtEveryPlace(t *testing.T) {
	for _, lineBreak := range []string{"\n", "\r\n", "\r"} {
		for length := searchStep - 3; length < searchStep+3; length++ {
			long := strings.Repeat("x", length)
			text := strings.Join([]string{long, "", "a", long + long, ""}, lineBreak)
			for _, source := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
				var got []int
				for in := NewScanner(source); in.Scan(); {
					got = append(got, in.Number(), len(in.Line))
				}
				if !slices.Equal(got, []int{1, length, 3, 1, 4, 2 * length}) {
					t.Errorf("lines of %d bytes and %q: got %v", length, lineBreak, got)
				}
			}
		}
	}
}

func TestSplitSource(t *testing.T) {
	for text, want := range map[string]string{
		"a.c:12": "a.c 12 true", "/a b/c.rs:12:7": "/a b/c.rs 12 true", "libc.so.6": "libc.so.6 0 false", "a.c:": "a.c: 0 false",
	} {
		if file, line, ok := SplitSource(text); fmt.Sprint(file, " ", line, ok) != want {
			t.Errorf("%s: got %s %d %v", text, file, line, ok)
		}
	}
	if _, _, ok := SplitSource("12:00:01"); ok {
		t.Error("a time of day was taken for a source")
	}
}

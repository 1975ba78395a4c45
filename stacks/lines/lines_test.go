package lines

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestLinesKeepTheirOrderAcrossBatches(t *testing.T) {
	const count = 3 * batchSize / 10
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "%*sline %06d \r\n\n", i%3, "", i)
	}
	in := NewScanner(io.MultiReader(strings.NewReader(text.String()), iotest.ErrReader(io.ErrUnexpectedEOF)))
	defer in.Close()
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

// Whoever has peeked at a pipe goes on to read it, and must find all that the scanner did not take.
func TestNothingIsReadAfterClose(t *testing.T) {
	text := strings.Repeat("a line\n", batchSize)
	source := strings.NewReader(text)
	var taken strings.Builder
	in := NewScanner(io.TeeReader(source, &taken))
	in.Scan()
	in.Close()
	if rest, _ := io.ReadAll(source); taken.String()+string(rest) != text || len(rest) == 0 {
		t.Errorf("%d bytes were taken and %d left, of %d", taken.Len(), len(rest), len(text))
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

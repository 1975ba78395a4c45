package perfmap

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func jitName(text string, address uint64) string {
	var p Map
	p.add(strings.NewReader(text))
	name, _ := p.At(address)
	return name
}

func TestPerfMap(t *testing.T) {
	const text = "a title\r\n\r\n1000 2000 old\r\n0x1ff0 0x20 JS:*fib /a b.js:3 \r\n5000 ffffffffffff huge\n6000 10 unfinis"
	for address, want := range map[uint64]string{0xfff: "", 0x1000: "old", 0x200f: "JS:*fib /a b.js:3", 0x2010: "old", 0x5000: "", 0x6000: ""} {
		if got := jitName(text, address); got != want {
			t.Errorf("%#x is %q, want %q", address, got, want)
		}
	}
}

func TestPerfMapThatIsWrittenAnew(t *testing.T) {
	path := fmt.Sprintf("/tmp/perf-%d.map", os.Getpid())
	defer os.Remove(path)
	var p Map
	for i, step := range []struct{ text, want string }{
		{"1000 10 first\n", "first"},
		{"1000 10 first\n1000 10 appended\n", "appended"},
		{"1000 10 longer\n2000 10 other\n3000 10 other\n", "longer"},
		{"1000 10 evener\n2000 10 other\n3000 10 other\n", "evener"},
		{"2000 10 shorter\n", ""},
	} {
		if err := errors.Join(os.WriteFile(path, []byte(step.text), 0o600), os.Chtimes(path, time.Time{}, time.Unix(int64(i+1), 0))); err != nil {
			t.Fatal(err)
		}
		p.Update(os.Getpid())
		if got, _ := p.At(0x1001); got != step.want {
			t.Errorf("with %q the name is %q", step.text, got)
		}
	}
}

func FuzzPerfMap(f *testing.F) {
	f.Add("1000 20 name\n", uint64(0x1001))
	f.Fuzz(func(t *testing.T, text string, address uint64) {
		if name := jitName(text, address); !strings.Contains(text, name) {
			t.Errorf("%q is not in %q", name, text)
		}
	})
}

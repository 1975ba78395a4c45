package lua51

import (
	"strings"
	"testing"
	"time"
)

func FuzzAnyScriptEndsWithItsNameOrWell(f *testing.F) {
	for _, seed := range []string{
		"local a, b = 1, 2; a, b = b, a; print(a .. b)", "for k, v in next, {1, x = 2} do break end", "return ('%5.2f'):format(1)",
		"print(('a b'):gsub('%f[%w](%w)', '%1%0'))", "x = {...}; table.sort(x); repeat until #x == 0", "\x1bLua",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		_, err := execute("fuzz", source, 50*time.Millisecond)
		if err != nil && (!strings.HasPrefix(err.Error(), "fuzz:") || strings.Contains(err.Error(), "runtime error")) {
			t.Error(err)
		}
	})
}

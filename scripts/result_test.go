package scripts

import (
	"strings"
	"testing"
)

func TestAHugeStackIsAnError(t *testing.T) {
	const big = "local big = ('x'):rep(16e6)\n"
	for _, script := range []string{
		big + `function stack(s) local t = {} for i = 1, 1000 do t[i] = big end return t end`,
		big + `function stack(s) return big, big, big, big, big end`,
		big + `function stack(s) for i = 1, 9 do s[i] = big end return s:sub(1) end`,
		big + `function frame(f) return big end`,
	} {
		err := load(t, script).Apply(roundOf(strings.Repeat("a;", 9) + "b"))
		expectError(t, err, "1.lua:2:", "past the limit", "64 MiB")
	}
}

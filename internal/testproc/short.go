package testproc

import "testing"

// SkipIfShort skips the test under -short, which is for an ordinary user who has only gdb and gcc,
// and about a minute. The reason names what else the test needs, such as "root" or "nginx".
// Without -short nothing is skipped, and a missing tool fails the test.
func SkipIfShort(t testing.TB, needs string) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs " + needs)
	}
}

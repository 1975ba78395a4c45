package testproc

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// condaFolder holds an environment for each package. Every user can read it, since some tests change user.
const condaFolder = "/var/tmp/pmprof-conda"

// Conda returns the prefix of an environment with a package from conda-forge, such as "postgresql=17". It has
// micromamba create that at the first use. Under -short it skips the test.
func Conda(t testing.TB, spec string) (prefix string) {
	t.Helper()
	SkipIfShort(t, "a package from conda-forge")
	prefix = filepath.Join(condaFolder, strings.ReplaceAll(spec, "=", "-"))
	check(t, os.MkdirAll(condaFolder, 0o755))
	// The tests of several packages may ask at once. The lock file has content once the environment is whole.
	lock, err := os.OpenFile(prefix+".lock", os.O_RDWR|os.O_CREATE, 0o644)
	check(t, err)
	defer lock.Close()
	check(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	if info, err := lock.Stat(); err == nil && info.Size() > 0 {
		return prefix
	}
	run(t, exec.Command("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", spec))
	_, err = lock.WriteString(spec)
	check(t, err)
	return prefix
}

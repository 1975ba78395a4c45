// Package testproc compiles and runs the real processes that tests profile, and checks afterwards
// that they were not harmed. A missing tool fails the test.
package testproc

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

var (
	builtMu sync.Mutex
	built   = map[string]func() (string, error){}
	folder  string
)

// Main runs a package's tests and removes what they built. Call it from TestMain.
func Main(m *testing.M) {
	// A shell starts a background job with SIGINT ignored, which what we start would inherit.
	for _, inherited := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(inherited) {
			signal.Notify(make(chan os.Signal, 1), inherited)
		}
	}
	var err error
	folder, err = os.MkdirTemp("", "pmprof-test-")
	if err == nil {
		err = os.Chmod(folder, 0o755) // some tests run as another user
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	_ = os.RemoveAll(folder)
	os.Exit(status)
}

// GDB returns the gdb to test with: $PMPROF_GDB, or the one on PATH.
func GDB() string { return cmp.Or(os.Getenv("PMPROF_GDB"), "gdb") }

// root is the nearest folder with a go.mod, from where the tests were started.
var root = func() string {
	dir, _ := os.Getwd()
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}()

// Root returns the project's top folder.
func Root() string { return root }

// Source returns the path of one of the programs that several packages' tests share.
func Source(name string) string {
	return filepath.Join(Root(), "internal", "testproc", "testdata", name)
}

// Build compiles a C, C++, Rust or Go source file, optimized and with debug info, and returns the
// program's path. The flags come last, so they can override the usual ones.
func Build(t testing.TB, source string, flags ...string) string {
	t.Helper()
	compiler := map[string]string{".c": "gcc", ".cc": "g++", ".rs": "rustc", ".go": "go"}[filepath.Ext(source)]
	return BuildWith(t, compiler, source, flags...)
}

// BuildWith is Build with the compiler named. Under -short it skips a test that plain gcc and Go
// cannot serve.
func BuildWith(t testing.TB, compiler, source string, flags ...string) string {
	t.Helper()
	if compiler != "gcc" && compiler != "go" {
		SkipIfShort(t, compiler)
	}
	if slices.Contains(flags, "-m32") {
		SkipIfShort(t, "a 32-bit C library")
		// Only Debian's gcc-multilib shows the kernel's headers to 32-bit code, and it cannot be
		// installed beside a cross compiler.
		flags = append(slices.Clip(flags), "-idirafter", "/usr/include/x86_64-linux-gnu")
	}
	name := strings.TrimSuffix(filepath.Base(source), filepath.Ext(source))
	var args []string
	switch compiler {
	case "go":
		args = slices.Concat(flags, []string{source})
	case "rustc":
		args = slices.Concat([]string{"-O", "-g", "-Cforce-frame-pointers=no", source}, flags)
	default:
		args = slices.Concat([]string{"-O2", "-fomit-frame-pointer", "-g", "-pthread", source}, flags)
		if runtime.GOARCH == "arm64" { // Distributions now sign return addresses there.
			args = slices.Insert(args, 0, "-mbranch-protection=standard")
		}
	}
	return once(t, name, compiler, args)
}

const pmprofPackage = "pmprof/cmd/pmprof"

// Pmprof builds the pmprof command and returns its path.
func Pmprof(t testing.TB) string {
	t.Helper()
	return once(t, "pmprof", "go", []string{pmprofPackage})
}

func once(t testing.TB, name, compiler string, args []string) string {
	t.Helper()
	if folder == "" {
		t.Fatal("testproc.Main must be called from TestMain")
	}
	// The arm64 guest has no Go, so its Go programs are built beforehand, without flags.
	if prebuilt := os.Getenv("PMPROF_PREBUILT"); prebuilt != "" && compiler == "go" && len(args) == 1 {
		return filepath.Join(prebuilt, name)
	}
	key := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, compiler, args)))[:12]
	builtMu.Lock()
	if built[key] == nil {
		built[key] = sync.OnceValues(func() (string, error) {
			return compile(filepath.Join(folder, key, name), compiler, args)
		})
	}
	build := built[key]
	builtMu.Unlock()
	path, err := build()
	check(t, err)
	return path
}

func compile(path, compiler string, args []string) (string, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	switch {
	case slices.Contains(args, pmprofPackage):
		// Go caches the program that it runs, but not one that it builds, so this links it once for all packages' tests.
		args = []string{"run", "-exec", fmt.Sprintf("install -t '%s'", filepath.Dir(path)), pmprofPackage}
	case compiler == "go":
		args = slices.Concat([]string{"build", "-o", path}, args)
	default:
		args = slices.Concat([]string{"-o", path}, args)
	}
	cmd := exec.Command(compiler, args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return path, nil
}

package driver_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
)

// These tests are of files that gdb refuses, knows nothing of or garbles, and of runs without gdb.

func buildApp(t *testing.T, source string, flags ...string) string {
	t.Helper()
	return testproc.Build(t, "testdata/names/"+source, flags...)
}

// buildInFolder compiles app.c in a folder of its own, where gcc then leaves the .dwo file.
func buildInFolder(t *testing.T, flags string) (folder string) {
	folder = t.TempDir()
	install(t, "testdata/names/app.c", folder+"/app.c")
	command(t, "sh", "-c", `cd "$0" && gcc -O2 -g -c app.c `+flags+` && gcc -o app app.o`, folder)
	return folder
}

// labels writes each sample as its default labels would be.
func (p profile) labels() (all []string) {
	for _, s := range p.samples {
		all = append(all, strings.Join(s.Stack.Labels(), ";"))
	}
	return all
}

// awaitLabels waits for a whole stack that ends so.
func awaitLabels(t *testing.T, o driver.Options, ending string) {
	t.Helper()
	r := begin(t, o)
	wanted := regexp.MustCompile(ending + "$")
	defer func() {
		if got := r.stop(); t.Failed() {
			t.Log(got)
		}
	}()
	testproc.Eventually(t, "a stack ends with "+ending, func() bool {
		got := r.soFar()
		got.samples = got.samples[max(0, len(got.samples)-50):]
		for _, labels := range got.labels() {
			if wanted.MatchString(labels) && !strings.HasPrefix(labels, "[truncated]") {
				return true
			}
		}
		return false
	})
}

func TestNoFewerNamesThanTheSymbolTable(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	t.Parallel()
	const plain = ";main;serve;leaf"
	for name, c := range map[string]struct {
		prepare func(t *testing.T) *exec.Cmd
		// want is how the stack ends, and inlined is what gdb must add to that.
		want, inlined string
		// attached has the slow gdb engine tried too.
		attached bool
	}{
		"split DWARF without its file": {attached: true, want: plain, prepare: func(t *testing.T) *exec.Cmd {
			folder := buildInFolder(t, "-gdwarf-5 -gsplit-dwarf")
			command(t, "rm", folder+"/app.dwo")
			return exec.Command(folder + "/app")
		}},
		"a .dwo file beside it": {want: plain, inlined: ";step", prepare: func(t *testing.T) *exec.Cmd {
			moved := filepath.Join(t.TempDir(), "moved")
			command(t, "mv", buildInFolder(t, "-gdwarf-5 -gsplit-dwarf"), moved)
			return exec.Command(moved + "/app")
		}},
		"a .dwp file beside it": {want: plain, inlined: ";step", prepare: func(t *testing.T) *exec.Cmd {
			testproc.SkipIfShort(t, "dwp")
			folder := buildInFolder(t, "-gdwarf-4 -gsplit-dwarf")
			command(t, "sh", "-c", `cd "$0" && dwp -o app.dwp app.dwo && rm app.dwo`, folder)
			return exec.Command(folder + "/app")
		}},
		"sections packed with zstd": {want: plain + "(;step)?", prepare: func(t *testing.T) *exec.Cmd {
			testproc.SkipIfShort(t, "binutils 2.40")
			app := install(t, buildApp(t, "app.c"), t.TempDir()+"/app")
			command(t, "objcopy", "--compress-debug-sections=zstd", app)
			return exec.Command(app)
		}},
		"no section headers": {want: plain, prepare: func(t *testing.T) *exec.Cmd {
			image, err := os.ReadFile(buildApp(t, "app.c", "-rdynamic"))
			if err != nil {
				t.Fatal(err)
			}
			clear(image[0x28:0x30]) // e_shoff
			clear(image[0x3c:0x40]) // e_shnum and e_shstrndx
			app := t.TempDir() + "/app"
			if err := os.WriteFile(app+".data", image, 0o644); err != nil {
				t.Fatal(err)
			}
			return exec.Command(install(t, app+".data", app))
		}},
		"code that was moved": {attached: true, want: plain, inlined: ";step", prepare: func(t *testing.T) *exec.Cmd {
			return exec.Command("env", "LD_PRELOAD="+buildApp(t, "move.c", "-shared", "-fPIC"), buildApp(t, "app.c"))
		}},
		"C that looks like Ada": {attached: true, want: ";main;queue__take;rare;leaf", prepare: func(t *testing.T) *exec.Cmd {
			return exec.Command(buildApp(t, "app.c", "-g0"), "cold")
		}},
		"MiniDebugInfo": {want: plain, prepare: func(t *testing.T) *exec.Cmd {
			testproc.SkipIfShort(t, "xz")
			folder := t.TempDir()
			install(t, buildApp(t, "app.c", "-g0"), folder+"/app")
			command(t, "sh", "-c", `cd "$0" && objcopy --only-keep-debug app mini && xz mini && objcopy -S --add-section .gnu_debugdata=mini.xz app`, folder)
			return exec.Command(folder + "/app")
		}},
		"Rust's v0 mangling": {want: ";app::main;app::serve", prepare: func(t *testing.T) *exec.Cmd {
			return exec.Command(buildApp(t, "app.rs", "-Csymbol-mangling-version=v0", "-Cstrip=debuginfo"))
		}},
		"Go without DWARF": {want: "^runtime.goexit;runtime.main;main.main;main.serve", prepare: func(t *testing.T) *exec.Cmd {
			return exec.Command(buildApp(t, "app.go", "-ldflags=-w"))
		}},
		"stripped Go": {attached: true, want: "^runtime.goexit;runtime.main;main.main;main.serve", prepare: func(t *testing.T) *exec.Cmd {
			return exec.Command(buildApp(t, "app.go", "-ldflags=-s -w"))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := testproc.StartCommand(t, c.prepare(t))
			p.Line()
			o := brisk(p, driver.Snapshot, 0)
			awaitLabels(t, o, c.want+c.inlined)
			o.GDB = "none"
			awaitLabels(t, o, c.want)
			o.Engine = driver.Kernel
			awaitLabels(t, o, c.want)
			if c.attached {
				awaitLabels(t, brisk(p, driver.GDB, 0), c.want+c.inlined)
			}
		})
	}
}

func TestWithoutGDB(t *testing.T) {
	p := testproc.Start(t, buildApp(t, "app.c"))
	old := writeScript(t, "echo 'GNU gdb (GDB) Red Hat Enterprise Linux 8.2-19.el8'")
	t.Setenv("PMPROF_GDB", "")
	t.Setenv("PATH", t.TempDir())
	for gdb, cause := range map[string]string{"": "no gdb on PATH", old: "gdb 8.2 is too old"} {
		o := brisk(p, driver.Snapshot, 3)
		o.GDB = gdb
		got := sample(t, o)
		got.expect(t, 1, ";main;serve;leaf")
		got.expectNote(t, cause)
		o.Engine = driver.GDB
		if _, err := driver.Open(o); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("the gdb engine gave %v", err)
		}
	}
}

// Before Linux 6.8, maps and stat disagree on the inode of such a file.
func TestFileThatWasCopiedUpOnOverlayfs(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	layers := t.TempDir()
	if err := syscall.Mount("tmpfs", layers, "tmpfs", 0, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(layers, syscall.MNT_DETACH) })
	install(t, buildApp(t, "app.c"), layers+"/lower/app")
	command(t, "sh", "-c", `cd "$0" && mkdir upper work all && mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none all && chmod 700 all/app`, layers)
	o := brisk(testproc.Start(t, layers+"/all/app"), driver.Snapshot, 0)
	o.GDB = "none"
	awaitLabels(t, o, ";main;serve;leaf") // An image rebuilt from memory would have none of these names.
}

func TestDoctorTriesEachModule(t *testing.T) {
	t.Parallel()
	findings := func(program string, args ...string) (text string) {
		for _, f := range driver.Diagnose(driver.Options{PIDs: []int{testproc.Start(t, program, args...).PID}}) {
			text += f.Subject + ": " + f.Text + "\n"
		}
		return text
	}
	folder := buildInFolder(t, "-gdwarf-5 -gsplit-dwarf")
	command(t, "rm", folder+"/app.dwo")
	if got := findings(folder + "/app"); !regexp.MustCompile(`(?s)app: names, but [^\n]*\.dwo.*libc.so.6: .*ld-linux`).MatchString(got) {
		t.Error(got)
	}
	testproc.SkipIfShort(t, "dpkg")
	if got := findings("/bin/dash", "-c", "echo ready; read line"); !strings.Contains(got, "apt-get install dash-dbgsym") {
		t.Error(got)
	}
}

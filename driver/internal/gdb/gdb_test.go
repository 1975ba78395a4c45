package gdb

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pmprof/driver/mi"
	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func TestFindChecksTheVersion(t *testing.T) {
	for line, want := range map[string]string{
		"GNU gdb (Ubuntu 12.1-0ubuntu1~22.04) 12.1":         "",
		"GNU gdb (GDB; SUSE Linux Enterprise 15) 14.2":      "",
		"GNU gdb (GDB) Red Hat Enterprise Linux 8.2-19.el8": "gdb 8.2 is too old, pmprof needs 12",
		"lldb version 14.0.6":                               "not a working gdb",
	} {
		path := filepath.Join(t.TempDir(), "gdb")
		if err := os.WriteFile(path, []byte("#!/bin/sh\necho '"+line+"'\n"), 0o755); err != nil {
			t.Fatal(err)
		}
		if _, err := Find(path); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", line, err)
		}
	}
}

// The settings must hold even for an expression that CheckExpression let through.
func TestAttachedGDBCannotChangeTheProcess(t *testing.T) {
	p := testproc.Start(t, testproc.Build(t, testproc.Source("requests.c")))
	program, err := Find("")
	if err != nil {
		t.Fatal(err)
	}
	s, err := Start(Options{Program: program})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if _, err := s.Run(Patience, CLI("attach %d", p.PID)); err != nil {
		t.Fatal(err)
	}
	if value, err := s.Evaluate(Patience, "1", 0, "generation"); value != "42" {
		t.Errorf("read %q, %v", value, err)
	}
	for _, expression := range []string{"generation = 1", "keep(0)"} {
		if _, err := s.Evaluate(Patience, "1", 0, expression); !Refused(err) {
			t.Errorf("%s gave %v", expression, err)
		}
	}
	if _, err := s.Run(Patience, "-target-detach"); err != nil || p.Ask("name") != "42" {
		t.Errorf("the process changed, or %v", err)
	}
}

func TestCheckExpression(t *testing.T) {
	for _, good := range []string{"a->b[1].c", "a == 1 || b != 2 || c <= 3 || d >= 4", "(char *) $rdi", `*p == '='`, "a - -b", "ns::value<int>"} {
		if err := CheckExpression(good); err != nil {
			t.Error(err)
		}
	}
	for _, bad := range []string{"a = 1", "a |= 1", "a >>= 1", "a := 1", "--a", "$_shell(x)", "$x", "$", `"$_shell"`, " ", "a\nb"} {
		if CheckExpression(bad) == nil {
			t.Errorf("%q passed", bad)
		}
	}
}

func TestPlainValue(t *testing.T) {
	for printed, want := range map[string]string{
		`0x4006f4 "GET /\n\"caf\303\251\""`: "GET /\n\"café\"",
		`"cut"...`:                          "cut",
		`0x0`:                               "0x0",
		`{a = 1, b = "x"}`:                  `{a = 1, b = "x"}`,
		`<optimized out>`:                   "error: optimized out",
		`0x8 <error: Cannot access memory>`: "error: Cannot access memory",
		`0x8 "ab"<error: Cannot access it>`: "error: Cannot access it",
	} {
		got, err := PlainValue(printed)
		if err != nil {
			got = "error: " + err.Error()
		}
		if got != want {
			t.Errorf("%s gave %q", printed, got)
		}
	}
}

func TestCrashLeavesNoCoreFile(t *testing.T) {
	program, err := Find("")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	s, err := Start(Options{Program: program})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if _, err := s.Run(Patience, CLI("maint internal-error test")); !errors.Is(err, mi.ErrClosed) {
		t.Errorf("gdb did not crash: %v", err)
	}
	<-s.exited
	if files, err := os.ReadDir("."); err != nil || len(files) > 0 {
		t.Errorf("gdb left %v, %v", files, err)
	}
}

package symtab

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"testing"

	"pmprof/driver/internal/elffile"
	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// objdump gives each stub a heading such as "0000000000001030 <puts@plt>:".
func TestPLTEntriesAgreeWithObjdump(t *testing.T) {
	heading := regexp.MustCompile(`(?m)^([0-9a-f]+) <(\w+@plt)>:$`)
	variants := [][]string{{}, {"-no-pie"}}
	if runtime.GOARCH == "amd64" {
		variants = append(variants, []string{"-fcf-protection", "-Wl,-z,ibtplt"})
	}
	for _, flags := range variants {
		program := testproc.Build(t, testproc.Source("host.c"), flags...)
		listing, listErr := exec.Command("objdump", "-d", program).Output()
		opened, openErr := os.Open(program)
		file, err := elffile.New(program, opened)
		if err := errors.Join(listErr, openErr, err); err != nil {
			t.Fatal(err)
		}
		index := NewIndex(file)
		stubs := heading.FindAllStringSubmatch(string(listing), -1)
		for _, stub := range stubs {
			address, _ := strconv.ParseUint(stub[1], 16, 64)
			if first, second := index.PLTEntry(address), index.PLTEntry(address+4); first != stub[2] || second != stub[2] {
				t.Errorf("with %v, %s is %q and %q", flags, stub[2], first, second)
			}
		}
		if name := index.PLTEntry(file.ELF().Entry); name != "" || len(stubs) < 3 {
			t.Errorf("with %v there are %d stubs, and the entry point is %q", flags, len(stubs), name)
		}
		file.Close()
	}
}

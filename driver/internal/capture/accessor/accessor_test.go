package accessor

import (
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"testing"

	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/unwind"
	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

const session, inner = 0x1000, 0x9000

func wordsAt(address uint64, words ...uint64) unwind.Region {
	data, _ := binary.Append(nil, binary.LittleEndian, words)
	return unwind.Region{Address: address, Data: data}
}

var frame = &bytecode.Frame{ThreadPointer: session + 0x70, Memory: unwind.Memory{
	wordsAt(session, 11, inner, 0x5000, 17, 0x1_0000_0005, 0, 0xffff_fff9),
	wordsAt(inner, 0x2_00fd_fffe), // The level is -2, small is -3, and the state is 2.
}}

// functionsIn returns the functions of an object file.
func functionsIn(t *testing.T, path string) map[string]Function {
	file, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	text, _ := file.Section(".text").Data()
	symbols, _ := file.Symbols()
	functions := map[string]Function{}
	for _, s := range symbols {
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC {
			functions[s.Name] = Function{Machine: file.Machine, Code: text[s.Value:][:s.Size]}
		}
	}
	return functions
}

func expectResult(t *testing.T, name string, code bytecode.Code, want int64) {
	t.Helper()
	if got, err := code.Run(frame); int64(got) != want || err != nil {
		t.Errorf("%s gives %#x (%v), want %#x", name, got, err, want)
	}
}

func TestCompiledFunctions(t *testing.T) {
	for _, build := range []string{
		"gcc", "gcc -fno-omit-frame-pointer", "clang --target=x86_64-linux-gnu -fcf-protection -fno-omit-frame-pointer",
		"clang --target=aarch64-linux-gnu -mbranch-protection=standard -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer",
	} {
		t.Run(build, func(t *testing.T) {
			words := strings.Fields(build)
			if words[0] == "clang" {
				testproc.SkipIfShort(t, "clang")
			}
			functions := functionsIn(t, testproc.BuildWith(t, words[0], "testdata/accessors.c", append(words[1:], "-c")...))
			for name, c := range map[string]struct{ first, second, want int64 }{
				"query_address": {session, 0, session + 16}, "query": {session, 0, 0x5000}, "last_address": {session, 0, session + 5056},
				"level": {session, 0, -2}, "small": {session, 0, -3}, "before": {session + 8, 0, 11}, "number": {session, 2, -7},
				"in_block": {session, 0, 1}, "is_idle": {session, 0, 0}, "is_low": {session, 0, 1},
				"test_options": {session, 1<<32 | 6, 1<<32 | 4}, "low_options": {session, 0, 4},
			} {
				result, err := functions[name].Call(bytecode.Constant(uint64(c.first)), bytecode.Constant(uint64(c.second)))
				if err != nil {
					t.Errorf("%s: %v", name, err)
					continue
				}
				expectResult(t, name, result.First, c.want)
				if name == "query" {
					expectResult(t, "the length", result.Second, 17)
				}
			}
			for _, name := range []string{"stores", "counts", "calls", "loops"} {
				if _, err := functions[name].Call(bytecode.Constant(session), bytecode.Constant(0)); err == nil {
					t.Errorf("%s was taken", name)
				}
			}
			for _, name := range []string{"level", "nothing"} {
				if _, err := functions[name].Call(); err == nil {
					t.Errorf("%s was taken without an argument", name)
				}
			}
		})
	}
}

// These need a linker, and so are given as bytes. Each returns the word at session+8.
func TestGlobalsAndThreadLocals(t *testing.T) {
	for name, c := range map[string]struct {
		machine elf.Machine
		code    string
	}{
		"mov %fs:0,%rax; mov -0x68(%rax),%rax":                   {elf.EM_X86_64, "55 4889e5 66666664488b042500000000 5d 488b8098ffffff c3"},
		"mov %fs:-0x68,%rax":                                     {elf.EM_X86_64, "64488b042598ffffff c3"},
		"mov $-0x68,%rax; mov %fs:(%rax),%rax":                   {elf.EM_X86_64, "48c7c098ffffff 64488b00 c3"},
		"mov -0x1fff(%rip),%rax":                                 {elf.EM_X86_64, "488b0501e0ffff c3"},
		"adrp x0, -0x2000; ldr x0, [x0, 8]":                      {elf.EM_AARCH64, "e0ffffd0 000440f9 c0035fd6"},
		"mrs x1, tpidr_el0; ldur x0, [x1, -0x68]":                {elf.EM_AARCH64, "41d03bd5 208059f8 c0035fd6"},
		"movz x0, 0, lsl 16; movk x0, 0x1008; nop; ldr x0, [x0]": {elf.EM_AARCH64, "0000a0d2 000182f2 1f2003d5 000040f9 c0035fd6"},
	} {
		code, _ := hex.DecodeString(strings.ReplaceAll(c.code, " ", ""))
		result, err := Function{Machine: c.machine, Address: 0x3000, Code: code}.Call()
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
		expectResult(t, name, result.First, inner)
	}
}

func TestFirstLoad(t *testing.T) {
	for code, found := range map[string]bool{
		"488b0501e0ffff 4885c0 7400 48893c24": true,  // mov -0x1fff(%rip),%rax; test; je; a store
		"4885ff 7400 488b0501e0ffff":          false, // The load follows a branch.
		"488b07 c3":                           false, // It loads from an argument.
	} {
		bytes, _ := hex.DecodeString(strings.ReplaceAll(code, " ", ""))
		loaded, err := Function{Machine: elf.EM_X86_64, Address: 0x3000, Code: bytes}.FirstLoad()
		if (err == nil) != found {
			t.Errorf("%s: %v", code, err)
		} else if found {
			expectResult(t, code, loaded, inner)
		}
	}
}

// callAnything checks that whatever is taken for a function gives code that can be run.
func callAnything(t *testing.T, code []byte) {
	returns := map[elf.Machine][]byte{elf.EM_X86_64: {0xc3}, elf.EM_AARCH64: {0xc0, 0x03, 0x5f, 0xd6}}
	for machine, end := range returns {
		f := Function{Machine: machine, Code: append(code[:len(code):len(code)], end...)}
		if result, err := f.Call(bytecode.Constant(session)); err == nil {
			_, _ = result.First.Run(frame)
			if len(result.First) > bytecode.MaxSteps {
				t.Errorf("%x gives %d instructions", code, len(result.First))
			}
		}
	}
}

func TestRandomFunctions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		callAnything(t, binary.LittleEndian.AppendUint32(nil, random.Uint32()))
	}
}

func FuzzFunction(f *testing.F) {
	f.Add([]byte{0x48, 0x8d, 0x47, 0x68})
	f.Fuzz(callAnything)
}

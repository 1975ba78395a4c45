package cexpr

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"pmprof/driver/internal/capture/accessor"
	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/unwind"
)

// program has the variables "count", which is -2, and "entry", which points to the words 7 and 9.
type program struct{}

func (program) Variable(name string) (bytecode.Code, uint64, error) {
	switch name {
	case "count":
		return bytecode.Constant(0x1000), 4, nil
	case "entry":
		return bytecode.Constant(0x1008), 8, nil
	}
	return nil, 0, errors.New("no symbol " + name)
}

func (program) Call(name string, arguments []bytecode.Code) (accessor.Result, error) {
	switch {
	case name == "pair" && len(arguments) == 2:
		return accessor.Result{First: arguments[0], Second: arguments[1]}, nil
	case name == "five":
		return accessor.Result{First: bytecode.Constant(5)}, nil
	}
	return accessor.Result{}, errors.New("no symbol " + name)
}

func (program) FirstLoad(string) (bytecode.Code, error) { return bytecode.Constant(0x1010), nil }

func evaluate(expression string) string {
	data, _ := binary.Append(nil, binary.LittleEndian, []uint64{0xffff_fffe, 0x1010, 7, 9})
	frame := &bytecode.Frame{Memory: unwind.Memory{{Address: 0x1000, Data: data}}}
	value, err := Compile(expression, program{})
	if err != nil {
		return err.Error()
	}
	word, err := value.Code.Run(frame)
	if err != nil {
		return err.Error()
	}
	if value.Type.Kind == Text {
		length, _ := value.Length.Run(frame)
		return fmt.Sprint("text ", word, " ", length)
	}
	return fmt.Sprint(int64(word))
}

func TestValuesAreThoseOfC(t *testing.T) {
	for expression, want := range map[string]string{
		"1 + 2 * 3 - 8 / 2 % 3":                   "6",
		"1 << 4 | 0x3 & ~1 ^ 010":                 "26",
		"(int) count":                             "-2",
		"(unsigned) count":                        "4294967294",
		"(int) count >> 1":                        "-1",
		"(unsigned) count >> 1":                   "2147483647",
		"(int) count < 1":                         "1",
		"(unsigned) count < 1":                    "0",
		"(unsigned) count + 3":                    "1",
		"*(unsigned char *) &count + 3":           "257",
		"-(int) count >= 2 && !0 || 1 / 0":        "1",
		"2 <= 1 || 2 != 2":                        "0",
		"((long *) entry)[1]":                     "9",
		"*(long *) ((char *) entry + 8)":          "9",
		"*(long *) first_load(f)":                 "7",
		"(struct text) (char *) 0":                "text 0 0",
		"(struct text) (char *) 8":                "text 8 2147483647",
		"**(long **) &entry":                      "7",
		"0 ? *(long *) 8 : 1 ? 2 : 3":             "2",
		"*(struct text *) entry":                  "text 7 9",
		"(struct text) pair(five(), 1 + 1)":       "text 5 2",
		"five() > 5 ? *(struct text *) entry : 0": "text 0 0",

		"(long) count":         "count has 4 bytes, but the type that it is cast to has 8",
		"(int) nonesuch":       "no symbol nonesuch",
		"(struct text) five()": "what is cast to struct text is neither a pointer nor a pointer and a length",
		"*(long *) 8":          "Cannot access memory at address 0x8",
	} {
		if got := evaluate(expression); got != want {
			t.Errorf("%s is %s, want %s", expression, got, want)
		}
	}
}

func TestNeedOf(t *testing.T) {
	for want, expressions := range map[Need][]string{
		NoGDB:         {"1", "*(char **) &text"},
		NeverGDB:      {"f((void *) thd)", "(struct text) f()", "(struct text) *(char **) &text"},
		BetterWithGDB: {"(char *) text", "(long) count + 1", "*(struct text *) &name"},
		OnlyGDB: {
			"", "count", "&count", "*&count", "&count + 1", "job->name", "(struct job *) job", "(double) ratio", "1.5", "1u", "$rax", "(1", "1 1",
			"f(1 2)", "(int) a::b", "(long) table[1]", "*(void *) 8 + (void) 1", "1 ? *(struct text *) 8 : 2", strings.Repeat("(", 1e5),
		},
	} {
		for _, expression := range expressions {
			if got := NeedOf(expression); got != want {
				t.Errorf("%.40q has need %d, want %d", expression, got, want)
			}
		}
	}
}

// compileAnything checks that whatever compiles is code that keeps its stack in order.
func compileAnything(t *testing.T, expression string) {
	if got := evaluate(expression); got == bytecode.ErrFaulty.Error() && len(expression) < 60 {
		t.Errorf("%s: %s", expression, got)
	}
}

func TestRandomExpressions(t *testing.T) {
	parts := strings.Split("1,0,(,),(int),(long *),(struct text *),(struct text),entry,count,five(),pair(,*,&,-,+,<,&&,?,:,[,],!", ",")
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		expression := ""
		for range 1 + random.IntN(6) {
			expression += parts[random.IntN(len(parts))] + " "
		}
		compileAnything(t, expression)
	}
}

func FuzzExpression(f *testing.F) {
	f.Add("five() > 5 ? *(struct text *) entry : 0")
	f.Fuzz(compileAnything)
}

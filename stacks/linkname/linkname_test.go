package linkname

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

// nested returns the symbol of serve<T>(T*), where T is P<U, U>, U is P<V, V>, and so on down to int.
func nested(depth int) string {
	symbol := "_Z5serveI1PI" + strings.Repeat("S0_I", depth-1) + "iiE"
	for level := 1; level < depth; level++ {
		symbol += "S" + strings.ToUpper(strconv.FormatInt(int64(level), 36)) + "_E"
	}
	return symbol + "EvPT_"
}

func TestDemangle(t *testing.T) {
	tooLong := "_Z1f" + strings.Repeat("P", maxSymbol) + "i"
	for symbol, want := range map[string]string{
		"main":                                 "main",
		"_Znot a symbol":                       "_Znot a symbol",
		"_ZN3app3runEi":                        "app::run(int)",
		"_ZN3app3runEi.cold":                   "app::run(int) [clone .cold]",
		"_Znwm@@GLIBCXX_3.4":                   "operator new(unsigned long)@@GLIBCXX_3.4",
		"_RNvCs1234_3app4main":                 "app::main",
		"_ZN3app4main17h0123456789abcdefE@plt": "app::main@plt",
		nested(2):                              "void serve<P<P<int, int>, P<int, int> > >(P<P<int, int>, P<int, int> >*)",
		nested(32):                             "serve" + Cut,
		nested(500):                            "serve" + Cut,
		tooLong:                                tooLong,
	} {
		if got := Demangle(symbol); got != want {
			t.Errorf("Demangle(%.80q) = %.200q, want %.200q", symbol, got, want)
		}
	}
}

// Each of these lambdas takes the one before it twice, which doubles the library's time to parse the symbol.
func TestASymbolThatIsSlowToParseStaysMangled(t *testing.T) {
	symbol := "_Z1fNUliE_ENUlS_S_E_E"
	for level := range 19 {
		earlier := "S" + strings.ToUpper(strconv.FormatInt(int64(level), 36)) + "_"
		symbol += "NUl" + earlier + earlier + "E_E"
	}
	defer func(usual time.Duration) { patience = usual }(patience)
	patience = time.Microsecond
	if got := Demangle(symbol); got != symbol {
		t.Errorf("got %.80q", got)
	}
	if got := Demangle("_Z1fi"); got != "f(int)" {
		t.Errorf("meanwhile a plain symbol became %q", got)
	}
	for overdue.Load() {
		time.Sleep(10 * time.Millisecond)
	}
}

func TestExplodes(t *testing.T) {
	for symbol, want := range map[string]bool{"main": false, strings.Repeat("a_", 40): false, nested(12): false, nested(20): true, nested(32): true} {
		if got := Explodes(symbol); got != want {
			t.Errorf("Explodes(%q) = %v", symbol, got)
		}
	}
}

func TestOriginal(t *testing.T) {
	for symbol, want := range map[string]string{
		"parse":                   "parse",
		"parse.cold":              "parse",
		"parse.part.0.cold":       "parse",
		"_Z5parsePc.isra.0":       "_Z5parsePc",
		"parse.specialized.1":     "parse",
		"parse.__uniq.123.llvm.4": "parse",
		"main.part":               "main.part",
		"main.part.func1":         "main.part.func1",
	} {
		if got := Original(symbol); got != want {
			t.Errorf("Original(%q) = %q, want %q", symbol, got, want)
		}
	}
	if !IsClone("parse.part.0.cold", "cold") || IsClone("main.part", "part") || IsClone("parse.isra.0", "part") {
		t.Error("IsClone does not go by the suffixes")
	}
}

func FuzzDemangle(f *testing.F) {
	f.Add(nested(32))
	f.Add("_RNvCs1234_3app4main")
	f.Fuzz(func(t *testing.T, symbol string) {
		if name := Demangle(symbol); len(name) > maxName+len(symbol) {
			t.Errorf("%q became %d bytes", symbol, len(name))
		}
	})
}

package stacks_test

import (
	"strings"
	"testing"

	"pmprof/stacks"
)

var shortNames = map[string]string{
	"main":                                "main",
	"avoid_lock(int)":                     "avoid_lock",
	"A::get() const &&":                   "A::get",
	"A::~A()":                             "A::~A",
	"(anonymous namespace)::f(int)":       "(anonymous namespace)::f",
	"a::(anonymous namespace)::f":         "a::(anonymous namespace)::f",
	"f(void (*)(int), int (&) [3])":       "f",
	"f[abi:cxx11](int)":                   "f",
	"non-virtual thunk to A::f(int)":      "non-virtual thunk to A::f",
	"A::operator()":                       "A::operator()",
	"A::operator()(int) const":            "A::operator()",
	"A::operator[](unsigned long)":        "A::operator[]",
	"A::operator<(A const&) const":        "A::operator<",
	"A::operator>>=(int)":                 "A::operator>>=",
	"A::operator<=>(A const&)":            "A::operator<=>",
	"A::operator->() const":               "A::operator->",
	"A::operator->*(int)":                 "A::operator->*",
	"A::operator+=(int)":                  "A::operator+=",
	"A::operator bool() const":            "A::operator bool",
	"A::operator char const*() const":     "A::operator char const*",
	"A::operator std::set<int>() const":   "A::operator std::set<int>",
	"operator new(unsigned long)":         "operator new",
	"operator delete[](void*)":            "operator delete[]",
	"my_operator<int>(int)":               "my_operator<int>",
	"bool operator< <int>(A<int>, int)":   "operator< <int>",
	"S& std::operator<< <char>(S&, char)": "std::operator<< <char>",
	"void A::operator()<int>(int)":        "A::operator()<int>",
	"bool operator==<int>(A<int>, int)":   "operator==<int>",

	"std::map<int, int>::insert(int)":                     "std::map<int, int>::insert",
	"std::function<void (int)>::operator()(int) const":    "std::function<void (int)>::operator()",
	"unsigned long ns::f<int (*)()>(int (*)())":           "ns::f<int (*)()>",
	"decltype (({parm#1}.x)()) get<A>(A)":                 "get<A>",
	"void f<(1>2)>()":                                     "f<(1>2)>",
	"f(int)::{lambda(char)#2}::operator()(char) const":    "f::{lambda#2}::operator()",
	"A::f() const::{lambda()#1}::operator()() const":      "A::f::{lambda#1}::operator()",
	"f()::{unnamed type#1}::g<int>(int)":                  "f::{unnamed type#1}::g<int>",
	"f()::<lambda(int)>::operator()(int) const":           "f::<lambda(int)>::operator()",
	"f(int) [clone .isra.0] [clone .cold]":                "f",
	"f.constprop.0.isra.0.cold":                           "f",
	"pthread_cond_wait@@GLIBC_2.3.2":                      "pthread_cond_wait",
	"clock_nanosleep@GLIBC_2.2.5":                         "clock_nanosleep",
	"memcpy@plt":                                          "memcpy@plt",
	"app::run::h0123456789abcdef":                         "app::run",
	"app::run::{{closure}}::h0123456789abcdef.llvm.12345": "app::run::{{closure}}",

	"<alloc::vec::Vec<T> as core::ops::Drop>::drop":    "<alloc::vec::Vec<T> as core::ops::Drop>::drop",
	"core::ops::FnOnce::call_once<fn() -> u8, ()>":     "core::ops::FnOnce::call_once<fn() -> u8, ()>",
	"core::ptr::drop_in_place<([u8; 32], app::State)>": "core::ptr::drop_in_place<([u8; 32], app::State)>",
	"main.(*Server).Serve":                             "main.(*Server).Serve",
	"main.(*T[go.shape.func(int)]).F.func1":            "main.(*T[go.shape.func(int)]).F.func1",
	"RegExp:a(b)c":                                     "RegExp:a(b)c",
	"broken(int":                                       "broken(int",
}

func TestShortName(t *testing.T) {
	for name, want := range shortNames {
		if got := (&stacks.Frame{Name: name}).ShortName(); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	if got := (&stacks.Frame{Name: "main.cold", File: "main.go"}).ShortName(); got != "main.cold" {
		t.Errorf("a Go function called cold became %s", got)
	}
}

func FuzzShortName(f *testing.F) {
	for name := range shortNames {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		short := (&stacks.Frame{Name: name}).ShortName()
		for _, c := range []byte(short) {
			at := strings.IndexByte(name, c)
			if at < 0 {
				t.Fatalf("%q is more than a cut of the name", short)
			}
			name = name[at+1:]
		}
	})
}

func TestLabels(t *testing.T) {
	named := stacks.Frame{Name: "parse(char const*)", Module: "/bin/app", File: "/src/json.c", Line: 120}
	unnamed := stacks.Frame{Module: "/lib/libz.so.1 (deleted)", Offset: 0x4a10}
	for _, c := range []struct {
		labeler stacks.Labeler
		frame   stacks.Frame
		want    string
	}{
		{stacks.Labeler{}, named, "parse"},
		{stacks.Labeler{FullNames: true}, named, "parse(char const*)"},
		{stacks.Labeler{Lines: true, Addresses: true}, named, "parse (json.c:120)"},
		{stacks.Labeler{Lines: true}, unnamed, "[libz.so.1]"},
		{stacks.Labeler{Addresses: true}, unnamed, "libz.so.1+0x4a10"},
		{stacks.Labeler{Addresses: true}, stacks.Frame{Module: "/lib/libz.so.1"}, "[libz.so.1]"},
		{stacks.Labeler{}, stacks.Frame{Module: "[vdso]"}, "[vdso]"},
		{stacks.Labeler{}, stacks.Frame{}, "[unknown]"},
		{stacks.Labeler{Lines: true}, stacks.Frame{Name: stacks.Truncated}, "[truncated]"},
		{stacks.Labeler{}, stacks.Frame{Label: "count(x)", Name: "count(x)"}, "count(x)"},
	} {
		round := stacks.Round{Samples: []stacks.Sample{{Stack: new(stacks.Table).Stack(&c.frame)}}}
		c.labeler.Apply(&round)
		want := c.frame
		want.Label = c.want
		if *round.Samples[0].Stack.Leaf() != want {
			t.Errorf("got %+v, want %+v", *round.Samples[0].Stack.Leaf(), want)
		}
	}
}

func TestPrintable(t *testing.T) {
	if got, want := stacks.Printable("é\x1b[2J\r\n\u2028\u202e\xff"), "é?[2J   ?\ufffd"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

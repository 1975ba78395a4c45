// Package linkname reads the names that functions and variables have in symbol tables. It holds the
// project's one demangler, and its one rule for the copies that compilers make of a function.
package linkname

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/ianlancetaylor/demangle"
)

const (
	// maxSymbol is the longest symbol that is demangled. The time to parse one grows with the square of its length.
	maxSymbol = 16 << 10
	// A demangled name stays under maxName bytes. A mangled name can refer back to its own parts, so
	// a type that is nested 32 times takes 268 bytes in a symbol, and 40 GB when it is written out.
	maxNameBits = 16
	maxName     = 1 << maxNameBits
)

// Cut ends a name that was too long to be written out.
const Cut = "…"

// Demangle returns the name behind a C++ or Rust symbol, and any other text as it is. A suffix such
// as @@GLIBCXX_3.4 or @plt stays. A name of 64 KiB or more loses its template arguments and its
// parameters, and ends in Cut.
func Demangle(symbol string) string {
	mangled, _, _ := strings.Cut(symbol, "@")
	name, _ := expand(mangled, demangle.MaxLength(maxNameBits))
	if len(name) == maxName {
		name, _ = expand(mangled, demangle.MaxLength(maxNameBits-1), demangle.NoTemplateParams, demangle.NoParams)
		name = strings.ToValidUTF8(name, "") + Cut
	}
	return name + symbol[len(mangled):]
}

// Explodes says whether a symbol takes a megabyte or more when it is written out. That is enough to hold up
// a demangler without a bound, such as gdb's.
func Explodes(symbol string) bool {
	const megabyteBits = 20
	if !mayExplode(symbol) {
		return false
	}
	name, inTime := expand(symbol, demangle.MaxLength(megabyteBits))
	return !inTime || len(name) == 1<<megabyteBits
}

// mayExplode counts the references to earlier parts, each of which at most doubles the name. They are S_, S1A_ or
// T0_ in C++, and Bk_ in Rust.
func mayExplode(symbol string) bool {
	const fewestReferences = 16
	isRust := strings.HasPrefix(symbol, "_R")
	references := 0
	for i := 1; i < len(symbol); i++ {
		if symbol[i] == '_' && (isRust || symbol[i-1] <= 'Z') {
			references++
		}
	}
	return references >= fewestReferences
}

// patience is how long the library may work on one symbol. No compiler's symbol comes near that, but one
// that was made up can take years to parse.
var patience = 5 * time.Second

// overdue is set while the library works on such a symbol. Nothing can stop it, so it is given no other.
var overdue atomic.Bool

// expand calls the library. It returns the symbol itself if that cannot be demangled.
func expand(symbol string, options ...demangle.Option) (name string, inTime bool) {
	switch {
	case len(symbol) > maxSymbol:
		return symbol, true
	case !mayExplode(symbol):
		return demangle.Filter(symbol, options...), true
	case overdue.Load():
		return symbol, false
	}
	result := make(chan string, 1)
	go func() { result <- demangle.Filter(symbol, options...) }()
	select {
	case name = <-result:
		return name, true
	case <-time.After(patience):
	}
	overdue.Store(true)
	go func() {
		<-result
		overdue.Store(false)
	}()
	return symbol, false
}

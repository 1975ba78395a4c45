package trace

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/symtab"
	"pmprof/driver/mi"
	"pmprof/driver/trace/internal/code"
	"pmprof/stacks/linkname"
)

// place is what one --at asks for.
type place struct {
	text string
	// One of these is set: a location as -break-insert takes it, a USDT probe, or a regex of functions.
	location string
	usdt     string
	pattern  *regexp.Regexp
	// entry says that it means the start of functions.
	entry bool

	// found says that some module has had the place, and usable that the condition made sense there.
	found, usable bool
	// viaPLT holds the modules that have it as an ifunc whose variants have no names.
	viaPLT map[*module.Module]bool
}

func (p *place) isPattern() bool { return p.pattern != nil }

func (p *place) isEntry() bool { return p.entry }

// means says whether the place is the start of a function.
func (p *place) means(s symtab.Symbol) bool {
	if p.isPattern() {
		return p.pattern.MatchString(code.ShortName(s))
	}
	return p.entry && slices.Contains([]string{s.Name, code.Name(s), code.ShortName(s)}, strings.TrimSpace(p.text))
}

// atFunction is gdb's location for the functions that have exactly this name.
func atFunction(name string) string { return "--qualified --function " + mi.Quote(name) }

var (
	sourceLine = regexp.MustCompile(`^(.*[^:]):(\d+)$`)
	probeName  = regexp.MustCompile(`^(\w[\w.-]*:)?\w[\w.-]*$`)
)

// parsePlace never lets the text reach gdb as anything but a name.
func parsePlace(text string) (*place, error) {
	p := &place{text: text, viaPLT: map[*module.Module]bool{}}
	text = strings.TrimSpace(text)
	probe, isProbe := strings.CutPrefix(text, "usdt:")
	line := sourceLine.FindStringSubmatch(text)
	var err error
	switch {
	case text == "" || strings.ContainsFunc(text, unicode.IsControl):
		err = errors.New("give a function, FILE:LINE, /REGEX/ or usdt:PROVIDER:NAME")
	case len(text) > 2 && text[0] == '/' && text[len(text)-1] == '/':
		p.entry = true
		p.pattern, err = regexp.Compile(text[1 : len(text)-1])
	case isProbe && !strings.HasPrefix(probe, ":"):
		p.usdt = probe
		if !probeName.MatchString(probe) {
			err = errors.New("a probe is usdt:PROVIDER:NAME or usdt:NAME")
		}
	case line != nil && strings.Trim(line[2], "0") == "":
		err = errors.New("lines count from 1")
	case line != nil:
		p.location = "--source " + mi.Quote(line[1]) + " --line " + line[2]
	case strings.ContainsAny(text[:1], "*$-+/^0123456789") || strings.ContainsAny(text, "|?") && !strings.Contains(text, "operator"):
		err = errors.New("that is no function's name; a regex stands between slashes, as in /^parse_/")
	default:
		p.location = atFunction(text)
		p.entry = true
	}
	if err != nil {
		return nil, fmt.Errorf("trace at %q: %w", p.text, err)
	}
	return p, nil
}

// namesIn returns the symbols of a module at which a place needs breakpoints, beyond what gdb finds by
// its location: the matches of a regex, and the variants of an ifunc.
func (tr *Tracer) namesIn(p *place, file *code.File) []string {
	if !p.entry || p.isPattern() && len(tr.named) > 0 && !tr.isNamed(file.Module) {
		return nil
	}
	var names []string
	for _, ifunc := range file.IFuncs {
		if p.means(ifunc.Resolver) {
			names = append(names, tr.ifuncNames(p, file, ifunc)...)
		}
	}
	for _, s := range file.Functions {
		// Without debug info, gdb knows a function of Rust's v0 mangling only with the hash of its crate.
		hashed := strings.HasPrefix(s.Name, "_R") && !file.HasDWARF
		if (p.isPattern() || hashed) && p.means(s) {
			names = append(names, linkname.Original(s.Name), s.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (tr *Tracer) ifuncNames(p *place, file *code.File, ifunc code.IFunc) (names []string) {
	name := code.Name(ifunc.Resolver)
	if len(ifunc.Variants) == 0 {
		p.viaPLT[file.Module] = true
		tr.note("%s is picked at run time from variants that have no symbols in %s, so only calls through a PLT were counted; its debug file would show all",
			name, file.Path)
		return []string{ifunc.Resolver.Name + "@plt"}
	}
	for _, other := range file.IFuncs {
		if ifunc.SharesCodeWith(other) && !p.means(other.Resolver) {
			tr.note("%s shares its code with %s, whose calls were counted too", name, code.Name(other.Resolver))
		}
	}
	for _, variant := range ifunc.Variants {
		names = append(names, variant.Name)
	}
	return names
}

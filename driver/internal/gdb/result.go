package gdb

import (
	"regexp"
	"strings"
	"time"
)

// signature matches what gdb says of a function: "type = char *(int)", or in Rust "type = fn (u32) -> u32".
var signature = regexp.MustCompile(`^type = (?:fn .*\) -> (\w+)$|([^(]+)\()`)

// rustTypes holds C's names for the types of Rust that are returned as in C.
var rustTypes = map[string]string{
	"i16": "short", "i32": "int", "i64": "long", "isize": "long", "f32": "float", "f64": "double",
	"u16": "unsigned short", "u32": "unsigned", "u64": "unsigned long", "usize": "unsigned long",
}

// DescribeResult returns the type that a function returns. The stopped thread must be in that function.
func (s *Session) DescribeResult(thread, function string) Type {
	scope := Scope{session: s, deadline: time.Now().Add(Patience), thread: thread}
	answer, _ := scope.Ask("whatis '" + function + "'")
	match := signature.FindStringSubmatch(answer)
	if match == nil {
		return Type{}
	}
	name := strings.TrimSpace(match[2])
	switch {
	case match[1] == "bool":
		return Type{Kind: Boolean, Size: 1}
	case match[1] != "":
		name = rustTypes[match[1]]
		scope.language = "c"
	case strings.HasSuffix(name, "&"): // A reference is returned as an address.
		name = "void *"
	case strings.HasPrefix(answer[len(match[0]):], "*"): // It is a pointer to a function, as in "void (*(int))(int)".
		name = "void *"
	}
	described, err := scope.Describe("*(" + name + " *) 0")
	if err != nil || described.Size > 8 || described.Kind == CountedText || described.Kind == TextArray {
		return Type{}
	}
	return described
}

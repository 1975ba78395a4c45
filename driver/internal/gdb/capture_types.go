package gdb

import (
	"regexp"
	"strconv"
	"strings"
)

// Kind says how a value is turned into text.
type Kind uint8

// The kinds of type.
const (
	// Other is a type that only gdb can print, such as a struct.
	Other Kind = iota
	Integer
	Character
	Boolean
	Enumeration
	Float
	Pointer
	// TextPointer points to a C string, and TextArray holds one.
	TextPointer
	TextArray
	// CountedText is a string that has a length, as std::string does.
	CountedText
)

// Type describes the value of an expression.
type Type struct {
	Kind Kind
	// Size is in bytes. It is 0 for CountedText, and for an array whose size is not known.
	Size     uint64
	Unsigned bool
	// Enumerators holds the names of an Enumeration's values.
	Enumerators map[int64]string
	// Start and Length are expressions for the address and the length of CountedText.
	Start, Length string
}

// Describe returns the type of an expression. It reads no memory.
func (s Scope) Describe(expression string) (Type, error) {
	if at := strings.LastIndexByte(expression, '@'); at >= 0 {
		if text, ok := s.countedType("&("+expression[:at]+")", expression[at+1:]); ok {
			return text, nil
		}
	}
	name, body, err := s.declaration(expression)
	if err != nil {
		return Type{}, err
	}
	described := Type{Kind: kindOf(name)}
	described.Size, err = s.Number("sizeof(" + expression + ")")
	switch described.Kind {
	case Integer, Character:
		// Whether a plain char has a sign depends on the machine.
		minusOne, _ := s.Number("(typeof(" + expression + ")) -1")
		described.Unsigned = strings.Contains(name, "unsigned") || name == "char" && minusOne == 0xff
	case Enumeration:
		described.Enumerators = enumerators(body)
	case Other:
		if text, ok := s.stringClass(expression, name, body, described.Size); ok {
			return text, nil
		}
	}
	if described.Kind == Integer || described.Kind == Pointer {
		// In C these are other names for integers, which gdb yet prints as text.
		if written, _ := s.Ask("whatis " + expression); wideCharacter.MatchString(written) {
			described.Kind = Other
		}
	}
	return described, err
}

var (
	qualifiers    = regexp.MustCompile(`^type = |\b(const|volatile|restrict|__restrict__|_Atomic)\b|&+$`)
	integerName   = regexp.MustCompile(`^((un)?signed|short|int|long| )+$`)
	characterName = regexp.MustCompile(`^((?:un)?signed )?char( \*| \[\d*\])?$`)
	wideCharacter = regexp.MustCompile(`\b(wchar_t|char(16|32)_t)\b`)
)

// declaration returns a type with its typedefs resolved, and without qualifiers. The name of
// "struct job {...} *" is "struct job *", and the body is what stands between the braces.
func (s Scope) declaration(expression string) (name, body string, err error) {
	name, err = s.Ask("ptype/rmt " + expression)
	if start, end := strings.IndexByte(name, '{'), strings.LastIndexByte(name, '}'); 0 <= start && start < end {
		body = name[start+1 : end]
		name = name[:start] + name[end+1:]
	}
	return strings.Join(strings.Fields(qualifiers.ReplaceAllString(name, "")), " "), body, err
}

func kindOf(name string) Kind {
	switch {
	case characterName.MatchString(name) && strings.HasSuffix(name, "*"):
		return TextPointer
	case characterName.MatchString(name) && strings.HasSuffix(name, "]"):
		return TextArray
	case characterName.MatchString(name):
		return Character
	case integerName.MatchString(name):
		return Integer
	case name == "bool", name == "_Bool":
		return Boolean
	case name == "float", name == "double":
		return Float
	case strings.HasSuffix(name, "*"):
		return Pointer
	case strings.HasPrefix(name, "enum") && !strings.HasSuffix(name, "]") && !strings.HasSuffix(name, ")"):
		return Enumeration
	}
	return Other
}

// enumerators reads "RED, GREEN = 5, BLUE". Of two names for one value gdb shows the first.
func enumerators(body string) map[int64]string {
	names := map[int64]string{}
	var value int64
	for enumerator := range strings.SplitSeq(body, ", ") {
		name, number, numbered := strings.Cut(enumerator, " = ")
		if numbered {
			value, _ = strconv.ParseInt(number, 10, 64)
		}
		if strings.Count(name, "<") != strings.Count(name, ">") { // The comma was one of a template's.
			return nil
		}
		if names[value] == "" {
			names[value] = name
		}
		value++
	}
	return names
}

// stringFields names the pointer and the length in the string types of libstdc++, MySQL, nginx, LevelDB and
// the many that follow them.
var stringFields = [][2]string{
	{"_M_dataplus._M_p", "_M_string_length"}, {"_M_str", "_M_len"},
	{"str", "length"}, {"str", "len"}, {"data", "len"}, {"data", "length"}, {"data", "size"}, {"data_", "size_"}, {"ptr", "len"},
}

// stringClass recognises std::string, and a struct that has room for just a pointer to text and a length.
func (s Scope) stringClass(expression, name, body string, size uint64) (Type, bool) {
	const twoWords = 16
	if body == "" || size != twoWords && !strings.HasPrefix(name, "class std::") {
		return Type{}, false
	}
	for _, fields := range stringFields {
		if !strings.Contains(body, fields[1]+";") {
			continue
		}
		if text, ok := s.countedType("("+expression+")."+fields[0], "("+expression+")."+fields[1]); ok {
			return text, true
		}
	}
	return Type{}, false
}

func (s Scope) countedType(start, length string) (Type, bool) {
	startType, _, _ := s.declaration(start)
	lengthType, _, _ := s.declaration(length)
	return Type{Kind: CountedText, Start: start, Length: length}, kindOf(startType) == TextPointer && kindOf(lengthType) == Integer
}

package capture

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"strings"

	"pmprof/driver/internal/gdb"
)

// program reads one capture at one place in the code.
type program struct {
	// missing says why there is never a value here, and untranslated why only gdb can get it. With either,
	// the rest is empty.
	missing, untranslated string

	gdb.Type
	// value gives a number, or else the address of the value. length is for gdb.CountedText.
	value, length bytecode
	// clobberedByCalls says that the code reads a register which means nothing while the frame is in a call.
	clobberedByCalls bool
}

// fetched is a value before it is turned into text.
type fetched struct {
	number uint64
	text   []byte
}

// fetch does all the reading, and allocates nothing. Text goes into room, which has gdb.MaxText bytes.
func (p *program) fetch(f frame, room []byte) (fetched, fault) {
	if f.inCall && p.clobberedByCalls {
		return fetched{}, fault{cause: clobbered}
	}
	value, failed := p.value.run(f)
	if failed.cause != none {
		return fetched{}, failed
	}
	switch p.Kind {
	case gdb.Other: // gdb prints it, from these bytes.
		return fetched{}, f.read(value, room[:min(p.Size, gdb.MaxText)])
	case gdb.TextPointer:
		return fetchText(f, value, room)
	case gdb.TextArray:
		if p.Size > 0 {
			room = room[:min(p.Size, gdb.MaxText)]
		}
		return fetchText(f, value, room)
	case gdb.CountedText:
		length, failed := p.length.run(f)
		switch {
		case failed.cause != none || length == 0:
			return fetched{}, failed
		case int64(length) < 0:
			return fetched{}, fault{cause: negativeLength}
		}
		return fetchText(f, value, room[:min(length, gdb.MaxText)])
	}
	return fetched{number: value}, fault{}
}

// fetchText reads up to the first zero byte, or until room is full.
func fetchText(f frame, address uint64, room []byte) (fetched, fault) {
	if address == 0 {
		return fetched{}, fault{cause: nullText}
	}
	for length := 0; length < len(room); {
		at := address + uint64(length)
		piece := f.memory.from(at, len(room)-length)
		if len(piece) == 0 {
			return fetched{}, fault{lacksMemory, at}
		}
		piece, _, ended := bytes.Cut(piece[:min(len(piece), len(room)-length)], []byte{0})
		length += copy(room[length:], piece)
		if ended {
			return fetched{text: room[:length]}, fault{}
		}
	}
	return fetched{text: room}, fault{}
}

// format returns a value as gdb would print it. It leaves to gdb what is rare or intricate.
func (p *program) format(value fetched) (text string, formatted bool) {
	unsigned := extendZero(value.number, 8*p.Size)
	signed := int64(extendSign(value.number, 8*p.Size))
	decimal := strconv.FormatInt(signed, 10)
	if p.Unsigned {
		decimal = strconv.FormatUint(unsigned, 10)
	}
	switch p.Kind {
	case gdb.TextPointer, gdb.TextArray, gdb.CountedText:
		return string(value.text), true
	case gdb.Integer:
		return decimal, true
	case gdb.Character:
		return decimal + " '" + escape(byte(unsigned)) + "'", true
	case gdb.Boolean:
		return strconv.FormatBool(unsigned == 1), unsigned <= 1
	case gdb.Pointer:
		return fmt.Sprintf("%#x", unsigned), true
	case gdb.Enumeration:
		if name, known := p.Enumerators[signed]; known {
			return name, true
		}
		name, known := p.Enumerators[int64(unsigned)]
		return name, known
	case gdb.Float:
		return formatFloat(unsigned, p.Size)
	}
	return "", false
}

func escape(character byte) string {
	const special, letters = "\a\b\t\n\v\f\r'\\", `abtnvfr'\`
	if i := strings.IndexByte(special, character); i >= 0 {
		return `\` + letters[i:i+1]
	}
	if character < ' ' || character > '~' {
		return fmt.Sprintf(`\%03o`, character)
	}
	return string(character)
}

// formatFloat uses as many digits as it takes to tell any two values of the type apart.
func formatFloat(bits, size uint64) (text string, finite bool) {
	number := math.Float64frombits(bits)
	digits := 17
	if size == 4 {
		number = float64(math.Float32frombits(uint32(bits)))
		digits = 9
	}
	return strconv.FormatFloat(number, 'g', digits, 64), !math.IsInf(number, 0) && !math.IsNaN(number)
}

// reason says why a fault leaves a capture without a value.
func (f fault) reason() string {
	switch f.cause {
	case lacksRegister:
		return "it needs a register that could not be read"
	case lacksMemory:
		return fmt.Sprintf("Cannot access memory at address %#x", f.address)
	case clobbered:
		return gdb.Clobbered
	case nullText:
		return gdb.NullText
	case negativeLength:
		return gdb.NegativeLength
	case divisionByZero:
		return "Division by zero"
	}
	return "its translation is faulty, or takes too many steps"
}

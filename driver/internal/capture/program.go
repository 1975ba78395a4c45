package capture

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/gdb"
)

// program reads one capture at one place in the code.
type program struct {
	// missing says why there is never a value here, and untranslated why only gdb can get it. With either,
	// the rest means nothing.
	missing, untranslated string

	gdb.Type
	// value gives a number, or else the address of the value. length is for gdb.CountedText.
	value, length bytecode.Code
	// clobberedByCalls says that the code reads a register which means nothing while the frame is in a call.
	clobberedByCalls bool
}

// fetched is a value before it is turned into text.
type fetched struct {
	number uint64
	text   []byte
}

var (
	errNullText       = errors.New(gdb.NullText)
	errNegativeLength = errors.New(gdb.NegativeLength)
)

// pointsTo returns how many bytes lie at the address that the program's value is, at most. It is 0 for a number.
func (p *program) pointsTo() int {
	switch {
	case p.Kind == gdb.Other, p.Kind == gdb.TextArray && p.Size > 0:
		return int(min(p.Size, gdb.MaxText))
	case p.Kind == gdb.TextPointer, p.Kind == gdb.TextArray, p.Kind == gdb.CountedText:
		return gdb.MaxText
	}
	return 0
}

// trace adds what fetch reads to a tracer.
func (p *program) trace(tracer *bytecode.Tracer) {
	if p.missing == "" && p.untranslated == "" {
		tracer.Trace(p.value, p.pointsTo())
		tracer.Trace(p.length, 0)
	}
}

// fetch does all the reading.
func (p *program) fetch(f *bytecode.Frame) (fetched, error) {
	if p.missing != "" || p.untranslated != "" {
		return fetched{}, errors.New(p.missing + p.untranslated)
	}
	value, err := p.value.Run(f)
	if err != nil {
		return fetched{}, err
	}
	switch p.Kind {
	case gdb.Other: // gdb prints it, from these bytes.
		return fetched{}, f.Read(value, make([]byte, p.pointsTo()))
	case gdb.TextPointer, gdb.TextArray:
		return fetchText(f, value, p.pointsTo())
	case gdb.CountedText:
		length, err := p.length.Run(f)
		switch {
		case err != nil || length == 0:
			return fetched{}, err
		case int64(length) < 0:
			return fetched{}, errNegativeLength
		}
		return fetchText(f, value, int(min(length, gdb.MaxText)))
	}
	return fetched{number: value}, nil
}

// fetchText reads up to the first zero byte, or up to a limit.
func fetchText(f *bytecode.Frame, address uint64, limit int) (fetched, error) {
	if address == 0 {
		return fetched{}, errNullText
	}
	var text []byte
	for ended := false; !ended && len(text) < limit; {
		at := address + uint64(len(text))
		piece := f.Memory.From(at)
		if len(piece) == 0 {
			return fetched{}, bytecode.MemoryError(at)
		}
		piece, _, ended = bytes.Cut(piece[:min(len(piece), limit-len(text))], []byte{0})
		text = append(text, piece...)
	}
	return fetched{text: text}, nil
}

// format returns a value as gdb would print it. It leaves to gdb what is rare or intricate.
func (p *program) format(value fetched) (text string, formatted bool) {
	unsigned := bytecode.ExtendZero(value.number, 8*p.Size)
	signed := int64(bytecode.ExtendSign(value.number, 8*p.Size))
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

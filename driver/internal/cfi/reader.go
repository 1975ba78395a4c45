package cfi

// reader consumes little-endian DWARF data. Reading past the end sets bad and gives zeros, so
// corrupt input is checked for once, at the end, and ends every loop.
type reader struct {
	data []byte
	at   int
	bad  bool
}

func (r *reader) more() bool { return !r.bad && r.at < len(r.data) }

func (r *reader) bytes(n uint64) []byte {
	if r.bad || n > uint64(len(r.data)-r.at) {
		r.bad = true
		return nil
	}
	r.at += int(n)
	return r.data[r.at-int(n) : r.at]
}

func (r *reader) unsigned(size uint64) uint64 {
	var n uint64
	for i, b := range r.bytes(size) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func (r *reader) signed(size uint64) int64 {
	unusedBits := 64 - 8*size
	return int64(r.unsigned(size)<<unusedBits) >> unusedBits
}

func (r *reader) byte() byte { return byte(r.unsigned(1)) }

func (r *reader) uleb() uint64 {
	n, _ := r.leb()
	return n
}

func (r *reader) sleb() int64 {
	n, bits := r.leb()
	unusedBits := 64 - min(bits, 64)
	return int64(n<<unusedBits) >> unusedBits
}

// leb reads a LEB128 number, and also returns how many bits it had, which places its sign.
func (r *reader) leb() (n uint64, bits uint) {
	for {
		b := r.byte()
		n |= uint64(b&0x7f) << bits
		bits += 7
		if b&0x80 == 0 {
			return n, bits
		}
	}
}

// block reads a length and that many bytes.
func (r *reader) block() []byte { return r.bytes(r.uleb()) }

func (r *reader) cString() string {
	var text []byte
	for b := r.byte(); b != 0; b = r.byte() {
		text = append(text, b)
	}
	return string(text)
}

// Pointer encodings (DW_EH_PE_*): a form in the low four bits, and what it is relative to above.
const (
	formMask     = 0x0f
	relativeMask = 0x70
	pcRelative   = 0x10
)

// pointer reads an encoded address. base is the address at which data starts.
func (r *reader) pointer(encoding byte, base, size uint64) uint64 {
	var n uint64
	switch encoding & relativeMask {
	case 0:
	case pcRelative:
		n = base + uint64(r.at)
	default:
		r.bad = true
	}
	switch form := encoding & formMask; form {
	case 0x00: // absptr
		return n + r.unsigned(size)
	case 0x01: // uleb128
		return n + r.uleb()
	case 0x02, 0x03, 0x04: // udata2, 4, 8
		return n + r.unsigned(1<<(form-1))
	case 0x09: // sleb128
		return n + uint64(r.sleb())
	case 0x0a, 0x0b, 0x0c: // sdata2, 4, 8
		return n + uint64(r.signed(1<<(form-9)))
	}
	r.bad = true
	return 0
}

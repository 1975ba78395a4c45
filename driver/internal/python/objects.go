package python

import (
	"encoding/binary"
	"iter"
	"strings"

	"pmprof/driver/internal/readplan"
)

// objects reads Python's objects from a process that runs on meanwhile. Any address may be garbage, so every size is
// bounded, and what cannot be read comes back empty.
type objects struct {
	*layout
	memory readplan.Source
}

// Bounds on what is read of one object.
const (
	maxTextLength  = 1024
	maxBytesLength = 1 << 20
	maxItems       = 1 << 16
)

// Bits of tp_flags.
const (
	hasInlineValues = 1 << 2
	hasManagedDict  = 1 << 4
	isHeapType      = 1 << 9
	isInt           = 1 << 24
	isTuple         = 1 << 26
	isBytes         = 1 << 27
	isText          = 1 << 28
	isDict          = 1 << 29
	isType          = 1 << 31
)

// Offsets in a type object, counted from the end of its header.
const (
	typeBasicSize  = 16
	typeFlags      = 152
	typeDict       = 248
	typeDictOffset = 272
)

// read returns nil unless it gets all the bytes.
func (o objects) read(address, size uint64) []byte {
	data := make([]byte, size)
	if address == 0 || o.memory.Read(address, data) < len(data) {
		return nil
	}
	return data
}

func (o objects) word(address uint64) uint64 { return wordAt(o.read(address, 8), 0) }

// wordAt returns 0 for a word that is not within the data.
func wordAt(data []byte, offset uint64) uint64 {
	if offset+8 > uint64(len(data)) {
		return 0
	}
	return binary.LittleEndian.Uint64(data[offset:])
}

// field returns the word at an offset from the end of an object's header.
func (o objects) field(object, offset uint64) uint64 {
	if object == 0 {
		return 0
	}
	return o.word(object + o.header() + offset)
}

func (o objects) typeOf(object uint64) uint64 {
	if object == 0 {
		return 0
	}
	return o.word(object + o.header() - 8)
}

// is says whether the object's type has one of the flags.
func (o objects) is(object, flags uint64) bool {
	return o.field(o.typeOf(object), typeFlags)&flags != 0
}

// text is a str, with the place and the bytes of its characters.
type text struct {
	value   string
	address uint64
	// raw ends with the null character.
	raw []byte
}

// asciiStart is the size of PyASCIIObject. The characters of an ASCII string follow it.
func (l *layout) asciiStart() uint64 {
	if l.minor < 12 {
		return l.header() + 32
	}
	return l.header() + 24
}

// text reads a str. It does not read an instance of a subclass, whose characters lie elsewhere.
func (o objects) text(object uint64) (t text, ok bool) {
	head := o.read(object, o.asciiStart())
	if o.field(wordAt(head, o.header()-8), typeFlags)&isText == 0 {
		return t, false
	}
	length := wordAt(head, o.header())
	// The state starts with two bits that tell whether the string is interned, or with a whole byte.
	state := wordAt(head, o.header()+16) >> 2
	if o.freeThreaded && o.minor >= 14 {
		state >>= 6
	}
	width, compact, ascii := state&7, state&8 != 0, state&16 != 0
	if !compact || length > maxTextLength || width != 1 && width != 2 && width != 4 {
		return t, false
	}
	t.address = object + o.asciiStart()
	if !ascii { // PyCompactUnicodeObject has more fields.
		t.address += 16
		if o.minor < 12 {
			t.address += 8
		}
	}
	t.raw = o.read(t.address, (length+1)*width)
	if t.raw == nil {
		return t, false
	}
	var value strings.Builder
	for i := range length {
		var character [4]byte
		copy(character[:], t.raw[i*width:][:width])
		value.WriteRune(rune(binary.LittleEndian.Uint32(character[:])))
	}
	t.value = value.String()
	return t, true
}

// string returns "" for anything but a str.
func (o objects) string(object uint64) string {
	t, _ := o.text(object)
	return t.value
}

// bytes returns nil for anything but a bytes object.
func (o objects) bytes(object uint64) []byte {
	size := o.field(object, 0)
	if size > maxBytesLength || !o.is(object, isBytes) {
		return nil
	}
	return o.read(object+o.header()+16, size)
}

// smallInt returns the value of a positive int below 2 to the 30th, which has one digit. It returns 0 for all else.
func (o objects) smallInt(object uint64) int {
	oneDigit := uint64(1)
	size := o.field(object, 0)
	if o.minor >= 12 { // The lowest two bits are the sign, and the third is a flag.
		oneDigit = 1 << 3
		size &^= 1 << 2
	}
	if size != oneDigit || !o.is(object, isInt) {
		return 0
	}
	return int(uint32(o.field(object, 8)))
}

// items yields the keys and values of a dict.
func (o objects) items(dict uint64) iter.Seq2[uint64, uint64] {
	if !o.is(dict, isDict) {
		return o.entries(0, 0)
	}
	return o.entries(o.field(dict, 16), o.field(dict, 24))
}

// entries yields the items of a PyDictKeysObject. The instances of a class share their keys, and then each has its
// values apart, in a PyDictValues.
func (o objects) entries(keys, values uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(key, value uint64) bool) {
		table, entrySize := o.entryTable(keys)
		if values != 0 && o.minor >= 13 {
			values += 8
		}
		for i := range uint64(len(table)) / entrySize {
			end := (i + 1) * entrySize
			key, value := wordAt(table, end-16), wordAt(table, end-8)
			if values != 0 {
				value = o.word(values + 8*i)
			}
			if key != 0 && value != 0 && !yield(key, value) {
				return
			}
		}
	}
}

// entryTable reads the entries of a PyDictKeysObject, which follow its hash table. Each ends with a key and a value.
func (o objects) entryTable(keys uint64) (table []byte, entrySize uint64) {
	entrySize = 24
	head := o.read(keys, 40)
	if head == nil {
		return nil, entrySize
	}
	var start, count uint64
	if o.minor == 10 {
		slots, slotSize := wordAt(head, 8), uint64(1)
		for slots >= 1<<(8*slotSize) && slotSize < 4 {
			slotSize *= 2
		}
		start, count = 40+slots*slotSize, wordAt(head, 32)
	} else {
		start, count = 32+1<<head[9], wordAt(head, 24)
		if onlyTextKeys := head[10] != 0; onlyTextKeys {
			entrySize = 16
		}
	}
	return o.read(keys+start, min(count, maxItems)*entrySize), entrySize
}

// attributes yields the names and values of an instance's attributes. Each version keeps them in its own way.
func (o objects) attributes(object uint64) iter.Seq2[uint64, uint64] {
	class := o.typeOf(object)
	flags := o.field(class, typeFlags)
	if o.minor == 10 || flags&hasManagedDict == 0 {
		return o.items(o.word(object + o.field(class, typeDictOffset)))
	}
	dictAt, sharedKeys := object-24, o.field(class, 864) // ht_cached_keys
	if o.freeThreaded {
		dictAt = object - 8
	}
	dict := o.word(dictAt)
	switch {
	case o.minor == 11 && dict == 0:
		return o.entries(o.field(class, 856), o.word(object-32))
	case o.minor == 12 && dict&1 != 0:
		return o.entries(sharedKeys, dict+1)
	case o.minor >= 13 && dict == 0 && flags&hasInlineValues != 0:
		return o.entries(sharedKeys, object+o.field(class, typeBasicSize))
	}
	return o.items(dict)
}

// pageCache makes the many small reads of one search cheap. It is thrown away afterwards.
type pageCache struct {
	memory readplan.Source
	pages  map[uint64][]byte
}

// cached returns a reader that reads each page only once.
func (o objects) cached() objects {
	return objects{o.layout, &pageCache{o.memory, map[uint64][]byte{}}}
}

// Read implements readplan.Source. After maxPages, all other memory seems unreadable, which ends the search.
func (c *pageCache) Read(address uint64, into []byte) (length int) {
	const pageSize, maxPages = 4096, 4096
	for length < len(into) {
		at := address + uint64(length)
		start := at &^ (pageSize - 1)
		page, known := c.pages[start]
		if !known && len(c.pages) < maxPages {
			page = make([]byte, pageSize)
			page = page[:c.memory.Read(start, page)]
			c.pages[start] = page
		}
		if at-start >= uint64(len(page)) {
			break
		}
		length += copy(into[length:], page[at-start:])
	}
	return length
}

package python

// lineIn310 returns the line of the instruction with an index, or 0 if it has none. The table is a list of pairs:
// a number of bytes of code, and by how much their line differs from the one before.
func lineIn310(table []byte, firstLine, index int) int {
	const noLine = -128
	line, end := firstLine, 0
	for ; len(table) >= 2; table = table[2:] {
		end += int(table[0])
		step := int(int8(table[1]))
		if step != noLine {
			line += step
		}
		if 2*index >= end {
			continue
		}
		if step == noLine {
			return 0
		}
		return line
	}
	return 0
}

// lineSince311 is lineIn310 for the table that CPython's Objects/locations.md describes. Only the first byte of an
// entry has its top bit set. It holds the entry's form, and the number of instructions that it covers.
func lineSince311(table []byte, firstLine, index int) int {
	const (
		sameLine  = 10 // and all lower forms; 11 and 12 go on by one and two lines
		noColumns = 13
		long      = 14
		noLine    = 15
	)
	line, end := firstLine, 0
	for i, first := range table {
		if first&0x80 == 0 {
			continue
		}
		end += int(first&7) + 1
		form := int(first >> 3 & 15)
		switch {
		case form == noColumns || form == long:
			line += signedVarint(table[i+1:])
		case form > sameLine && form < noColumns:
			line += form - sameLine
		}
		if index >= end {
			continue
		}
		if form == noLine {
			return 0
		}
		return line
	}
	return 0
}

// signedVarint reads six bits from each byte, the lowest first, for as long as the seventh is set. The lowest bit
// of all is the sign.
func signedVarint(data []byte) int {
	const mostBytes = 6
	value := 0
	for i, b := range data[:min(len(data), mostBytes)] {
		value |= int(b&63) << (6 * i)
		if b&64 == 0 {
			break
		}
	}
	if value&1 != 0 {
		return -(value >> 1)
	}
	return value >> 1
}

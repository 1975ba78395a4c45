package recording

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
)

// From version 2 on, the records travel in blocks, and no byte of a block is used before its
// checksum has proven it. gzip's own checksum cannot do that, since it comes at the end of the file.
//
// Each checksum also covers all blocks before it. A damaged deflate stream tends to repeat what it
// gave earlier, and so could repeat a whole block together with a checksum of its own.

// blockSize is how many bytes a block holds at most, and so about how many good ones damage can cost.
const blockSize = 4096

// blockWriter divides what is written to it into blocks.
type blockWriter struct {
	out     io.Writer
	pending []byte
	sum     uint32
}

func (b *blockWriter) write(data []byte) error {
	for len(b.pending)+len(data) >= blockSize {
		room := blockSize - len(b.pending)
		b.pending = append(b.pending, data[:room]...)
		data = data[room:]
		if err := b.flush(); err != nil {
			return err
		}
	}
	b.pending = append(b.pending, data...)
	return nil
}

// flush ends the current block.
func (b *blockWriter) flush() error {
	if len(b.pending) == 0 {
		return nil
	}
	b.sum = crc32.Update(b.sum, crc32.IEEETable, b.pending)
	block := binary.LittleEndian.AppendUint16(nil, uint16(len(b.pending)))
	block = append(block, b.pending...)
	block = binary.LittleEndian.AppendUint32(block, b.sum)
	b.pending = b.pending[:0]
	_, err := b.out.Write(block)
	return err
}

// blockReader yields the content of the blocks whose checksums hold.
type blockReader struct {
	in     *bufio.Reader
	block  []byte
	unread []byte
	sum    uint32
	count  int
}

func (b *blockReader) Read(p []byte) (int, error) {
	if len(b.unread) == 0 {
		if err := b.next(); err != nil {
			return 0, err
		}
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

func (b *blockReader) next() error {
	b.count++
	var length [2]byte
	if _, err := io.ReadFull(b.in, length[:]); err != nil {
		return err
	}
	size := int(binary.LittleEndian.Uint16(length[:]))
	if size == 0 || size > blockSize {
		return damage(fmt.Sprintf("at block %d", b.count))
	}
	b.block = slices.Grow(b.block[:0], size+crc32.Size)[:size+crc32.Size]
	if _, err := io.ReadFull(b.in, b.block); err != nil {
		return err
	}
	content, sum := b.block[:size], b.block[size:]
	b.sum = crc32.Update(b.sum, crc32.IEEETable, content)
	if b.sum != binary.LittleEndian.Uint32(sum) {
		return damage(fmt.Sprintf("at block %d", b.count))
	}
	b.unread = content
	return nil
}

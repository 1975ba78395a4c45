// Package stub is a read-only target for gdb's remote protocol. It shows gdb one stopped
// thread, whose registers and memory are whatever it is told, so gdb cannot touch any process.
package stub

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"pmprof/driver/internal/arch"
)

// View is what gdb sees.
type View struct {
	Registers arch.Registers
	// Read copies memory, and returns how many bytes it could.
	Read func(address uint64, into []byte) int
}

// Stub answers one gdb. Call Show before Serve.
type Stub struct {
	view atomic.Pointer[View]
}

// Show changes what gdb sees from its next request on.
func (s *Stub) Show(view View) { s.view.Store(&view) }

const maxRead = 8192

// Serve answers requests, such as $m7ffd08,40#9c, until the connection ends.
func (s *Stub) Serve(connection io.ReadWriter) {
	requests := bufio.NewReader(connection)
	acknowledgement := "+"
	for {
		if _, err := requests.ReadString('$'); err != nil {
			return
		}
		request, err := requests.ReadString('#') // the checksum after it is skipped above
		if err != nil {
			return
		}
		reply := s.answer(strings.TrimSuffix(request, "#"))
		var sum byte
		for _, c := range []byte(reply) {
			sum += c
		}
		if _, err := fmt.Fprintf(connection, "%s$%s#%02x", acknowledgement, reply, sum); err != nil {
			return
		}
		if request == "QStartNoAckMode#" {
			acknowledgement = ""
		}
	}
}

// answer returns "" for a request that is not supported, as all are that write or resume.
func (s *Stub) answer(request string) string {
	name, _, _ := strings.Cut(request, ":")
	switch {
	case name == "qSupported":
		return features()
	case strings.HasPrefix(request, descriptionRequest):
		return description(strings.TrimPrefix(request, descriptionRequest))
	case name == "QStartNoAckMode", strings.HasPrefix(name, "H"), strings.HasPrefix(name, "T"):
		return "OK"
	case name == "?":
		return "T00thread:1;"
	case name == "qfThreadInfo":
		return "m1"
	case name == "qsThreadInfo":
		return "l"
	case name == "qAttached":
		return "1"
	case name == "g":
		return s.registers()
	case strings.HasPrefix(name, "m"):
		return s.memory(name)
	}
	return ""
}

func features() string {
	supported := fmt.Sprintf("PacketSize=%x;QStartNoAckMode+", 2*maxRead)
	if arch.Host.GDBDescription != "" {
		supported += ";qXfer:features:read+"
	}
	return supported
}

const descriptionRequest = "qXfer:features:read:target.xml:"

// description returns a part of the target description, after an m if more follows and an l if not.
func description(part string) string {
	var offset, size uint
	text := arch.Host.GDBDescription
	if _, err := fmt.Sscanf(part, "%x,%x", &offset, &size); err != nil || offset > uint(len(text)) {
		return "E01"
	}
	if rest := text[offset:]; size < uint(len(rest)) {
		return "m" + rest[:size]
	}
	return "l" + text[offset:]
}

func (s *Stub) registers() string {
	var reply []byte
	view := s.view.Load()
	for _, number := range arch.Host.GDBRegisters {
		if value, known := view.Registers.Get(number); known {
			reply = hex.AppendEncode(reply, binary.LittleEndian.AppendUint64(nil, value))
		} else {
			reply = append(reply, "xxxxxxxxxxxxxxxx"...)
		}
	}
	return string(hex.AppendEncode(reply, arch.Host.GDBConstants))
}

func (s *Stub) memory(request string) string {
	var address, size uint64
	if _, err := fmt.Sscanf(request, "m%x,%x", &address, &size); err != nil {
		return "E01"
	}
	data := make([]byte, min(size, maxRead))
	if n := s.view.Load().Read(address, data); n > 0 {
		return hex.EncodeToString(data[:n])
	}
	return "E01"
}

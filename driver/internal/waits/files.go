package waits

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// examinePath takes the object from a call's argument, as the process wrote it.
func (s *Sleep) examinePath(address uint64) {
	s.pending.Kind = stacks.WaitFile
	if s.at.Noted != nil {
		s.pending.Object = s.at.Noted.Path
		return
	}
	var buffer [unix.PathMax]byte
	s.process.read(s.thread.TID, address, buffer[:])
	if path, _, _ := bytes.Cut(buffer[:], []byte{0}); s.stillAsleep() {
		s.pending.Object = string(path)
	}
}

// descriptor returns the call's first argument.
func (s *Sleep) descriptor() int { return int(int32(s.at.Args[0])) }

func descriptorPath(id int, folder string, descriptor int) string {
	return proc.Path(id, folder+"/"+strconv.Itoa(descriptor))
}

// link returns what one of the call's descriptors leads to, such as a path or "pipe:[4711]". It returns "" if the thread
// has woken, since the number may by then stand for something else. Unlike stat, readlink never asks a file server.
func (s *Sleep) link(descriptor int) string {
	if s.at.Noted != nil {
		return s.notedLink(descriptor)
	}
	link, _ := os.Readlink(descriptorPath(s.thread.TID, "fd", descriptor))
	if !s.stillAsleep() {
		return ""
	}
	return link
}

var socketChannel = regexp.MustCompile(`^_*(sk|skb|sock|unix|inet|tcp)_`)

// examineDescriptor checks the descriptor against the kernel function in which the thread sleeps.
// Another thread may have closed it during the sleep, and opened something else under its number.
func (s *Sleep) examineDescriptor() {
	channel := s.waitChannel()
	switch {
	case strings.Contains(channel, "pipe_"):
		s.pending.Kind = stacks.WaitPipe
	case socketChannel.MatchString(channel):
		s.pending.Kind = stacks.WaitSocket
	}
	link := s.link(s.descriptor())
	kind := kindOfLink(link)
	var fifo proc.File
	if kind == stacks.WaitFile {
		fifo = s.namedPipe()
	}
	if fifo != (proc.File{}) {
		kind = stacks.WaitPipe
	}
	if s.pending.Kind != stacks.WaitOther && s.pending.Kind != kind {
		return
	}
	s.pending.Kind = kind
	switch kind {
	case stacks.WaitSocket:
		s.followEnd(end{link: link, writes: !waiting.IsRead(s.pending.Call)})
	case stacks.WaitPipe:
		s.pending.Object = link
		s.followEnd(end{link: link, fifo: fifo, writes: !waiting.IsRead(s.pending.Call)})
	case stacks.WaitFile:
		s.pending.Object = link
	case stacks.WaitOther:
		s.pending.Object = strings.Trim(strings.TrimPrefix(link, "anon_inode:"), "[]")
	}
}

func kindOfLink(link string) stacks.WaitKind {
	switch {
	case strings.HasPrefix(link, "/"), strings.HasPrefix(link, unknownFolder):
		return stacks.WaitFile
	case strings.HasPrefix(link, "pipe:"):
		return stacks.WaitPipe
	case strings.HasPrefix(link, "socket:"):
		return stacks.WaitSocket
	case link == "anon_inode:[timerfd]":
		return stacks.WaitTimer
	case link == "anon_inode:[signalfd]":
		return stacks.WaitSignal
	}
	return stacks.WaitOther
}

// namedPipe identifies the file behind the call's descriptor if that is a named pipe, and else returns zero.
func (s *Sleep) namedPipe() (file proc.File) {
	if s.at.Noted != nil {
		file = s.at.Noted.File
	} else if s.pending.Kind == stacks.WaitPipe {
		file = statLink(descriptorPath(s.thread.TID, "fd", s.descriptor()))
	}
	if file.Mode&unix.S_IFMT != unix.S_IFIFO {
		return proc.File{}
	}
	return file
}

// descriptorInfo returns the text of a file in /proc/PID/fdinfo.
func descriptorInfo(id, descriptor int) string {
	text, _ := os.ReadFile(descriptorPath(id, "fdinfo", descriptor))
	return string(text)
}

// descriptorNumber returns the value in a line of that text, such as "pos:	4096", or 0.
func descriptorNumber(id, descriptor int, key string) (value int64) {
	_, rest, _ := strings.Cut("\n"+descriptorInfo(id, descriptor), "\n"+key+":")
	_, _ = fmt.Sscan(rest, &value)
	return value
}

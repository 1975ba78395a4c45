package waits

import (
	"bytes"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// examinePath takes the object from a call's argument, as the process wrote it.
func (s *Sleep) examinePath(address uint64) {
	s.next.Kind = stacks.WaitFile
	if s.at.Noted != nil {
		s.next.Object = s.at.Noted.Path
		return
	}
	var buffer [unix.PathMax]byte
	s.process.read(s.thread.TID, address, buffer[:])
	if path, _, _ := bytes.Cut(buffer[:], []byte{0}); s.lasts() {
		s.next.Object = string(path)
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
	if !s.lasts() {
		return ""
	}
	return link
}

var socketChannel = regexp.MustCompile(`^_*(sk|skb|sock|unix|inet|tcp)_`)

// examineDescriptor holds the descriptor against the place where the kernel sleeps. Another thread may have
// closed it during the sleep, and opened something else under its number.
func (s *Sleep) examineDescriptor() {
	channel := s.waitChannel()
	switch {
	case strings.Contains(channel, "pipe_"):
		s.next.Kind = stacks.WaitPipe
	case socketChannel.MatchString(channel):
		s.next.Kind = stacks.WaitSocket
	}
	link := s.link(s.descriptor())
	kind := kindOfLink(link)
	if kind == stacks.WaitFile && s.isNamedPipe() {
		kind = stacks.WaitPipe
	}
	if s.next.Kind != stacks.WaitOther && s.next.Kind != kind {
		return
	}
	s.next.Kind = kind
	switch kind {
	case stacks.WaitSocket:
		s.followPeer(link)
	case stacks.WaitFile, stacks.WaitPipe:
		s.next.Object = link
	case stacks.WaitOther:
		s.next.Object = strings.Trim(strings.TrimPrefix(link, "anon_inode:"), "[]")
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

func (s *Sleep) isNamedPipe() bool {
	if s.at.Noted != nil {
		return s.at.Noted.File.Mode&unix.S_IFMT == unix.S_IFIFO
	}
	return s.next.Kind == stacks.WaitPipe && statLink(descriptorPath(s.thread.TID, "fd", s.descriptor())).Mode&unix.S_IFMT == unix.S_IFIFO
}

// descriptorInfo is the text of a file in /proc/PID/fdinfo.
type descriptorInfo string

func readDescriptorInfo(id, descriptor int) descriptorInfo {
	text, _ := os.ReadFile(descriptorPath(id, "fdinfo", descriptor))
	return descriptorInfo(text)
}

// descriptorInfo is empty for a sleep that has ended.
func (s *Sleep) descriptorInfo(descriptor int) descriptorInfo {
	if s.hasEnded() {
		return ""
	}
	return readDescriptorInfo(s.thread.TID, descriptor)
}

// number returns the value of a line such as "pos:	4096", or 0.
func (d descriptorInfo) number(key string) int64 {
	for line := range strings.Lines(string(d)) {
		if value, found := strings.CutPrefix(line, key+":"); found {
			n, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			return n
		}
	}
	return 0
}

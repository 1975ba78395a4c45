package waits

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

// end is one end of a pipe or a socket.
type end struct {
	// link is what a descriptor's link in /proc leads to, as "pipe:[4711]".
	link string
	// fifo identifies a named pipe, whose path may stand for another one in another container.
	fifo proc.File
	// writes tells the two ends of a pipe apart. A socket's ends have links of their own.
	writes bool
}

func socketEnd(inode uint64) end {
	return end{link: "socket:[" + strconv.FormatUint(inode, 10) + "]"}
}

// socketInode returns 0 for a link that is no socket's.
func socketInode(link string) uint64 {
	number, _ := strings.CutPrefix(link, "socket:[")
	inode, _ := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 64)
	return inode
}

// openFile is a descriptor of a process.
type openFile struct{ pid, descriptor int }

func (f openFile) path() string { return descriptorPath(f.pid, "fd", f.descriptor) }

// holder is the only process that had an end open at some time. It is zero if there was none, or several.
type holder struct {
	openFile
	found time.Time
}

// peerAt returns the process that has an end open, if that is a single one and not the asker itself.
func (s *scan) peerAt(e end, asker int) proc.Status {
	const searchAgainAfter = 5 * time.Second
	h := s.holders[e]
	if link, _ := os.Readlink(h.path()); link != e.link && (h.pid != 0 || time.Since(h.found) > searchAgainAfter) {
		h = holder{s.findHolder(e, asker), time.Now()}
		s.holders.Put(e, h, maxCached)
	}
	if h.pid == 0 || h.pid == asker {
		return proc.Status{}
	}
	status, _ := proc.ReadStatus(h.pid)
	return status
}

// findHolder may have to read the descriptors of every process on the host. It first tries the likely processes,
// unless the end is a pipe's, which children inherit as a rule.
func (s *scan) findHolder(e end, asker int) openFile {
	const maxRecent = 16
	found := s.holdersAmong([]int{asker}, e)
	for _, likely := range [][]int{s.recentPeers, s.sampled} {
		if len(found) == 0 && socketInode(e.link) != 0 {
			found = s.holdersAmong(likely, e)
		}
	}
	if len(found) == 0 {
		found = s.holdersAmong(proc.PIDs(), e)
	}
	if len(found) != 1 {
		return openFile{}
	}
	if pid := found[0].pid; pid != asker && !slices.Contains(s.recentPeers, pid) {
		s.recentPeers = append([]int{pid}, s.recentPeers[:min(len(s.recentPeers), maxRecent)]...)
	}
	return found[0]
}

// holdersAmong returns one descriptor for each of the processes that has the end open.
func (s *scan) holdersAmong(pids []int, e end) (found []openFile) {
	for _, pid := range pids {
		for _, descriptor := range s.descriptorsOf(pid)[e.link] {
			file := openFile{pid, descriptor}
			if e.isOpenAs(file) && !slices.ContainsFunc(found, func(f openFile) bool { return f.pid == pid }) {
				found = append(found, file)
			}
		}
	}
	return found
}

// isOpenAs checks a descriptor that has the end's link. The link's own permissions tell how the file was opened.
func (e end) isOpenAs(file openFile) bool {
	if socketInode(e.link) != 0 {
		return true
	}
	permission := os.FileMode(unix.S_IRUSR)
	if e.writes {
		permission = unix.S_IWUSR
	}
	info, err := os.Lstat(file.path())
	return err == nil && info.Mode()&permission != 0 && (e.fifo == proc.File{} || e.fifo == statLink(file.path()))
}

// descriptorsOf returns a process's descriptors by their links.
func (s *scan) descriptorsOf(pid int) map[string][]int {
	if s.descriptors[pid] == nil {
		s.descriptors[pid] = map[string][]int{}
		for _, descriptor := range proc.Descriptors(pid) {
			link, _ := os.Readlink(descriptorPath(pid, "fd", descriptor))
			s.descriptors[pid][link] = append(s.descriptors[pid][link], descriptor)
		}
	}
	return s.descriptors[pid]
}

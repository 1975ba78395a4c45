// Package perfscript reads the text that perf script prints. A sample is a header and its frames,
// leaf first:
//
//	worker 4122   738.956065:    5025125 cpu-clock:pppH:
//		ffffffff817d0bb7 vfs_read+0x287 ([kernel.kallsyms])
//		           f7a0c read+0x4c (/usr/lib/libc.so.6)
//		            10ef main+0x4f (/opt/app)
package perfscript

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strings"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/lines"
)

// Engine is the Info.Engine of perf's samples.
const Engine = "perf"

// Matches reports whether a file that starts with head holds the output of perf script.
func Matches(head []byte) bool {
	r := newReader(bytes.NewReader(head), func(stacks.Round) error { return nil })
	for !r.sawFrames && r.in.Scan() {
		r.readLine()
		if r.header.hasTime && r.header.event != "" && r.header.tid != 0 {
			return true
		}
	}
	r.endSample()
	return r.sawFrames
}

// Read hands each round of samples to each, and stops at its first error. The Info is what the file
// had said by then. If lines or events were left out, the error is a stacks.ReadWarning.
func Read(in io.Reader, each func(stacks.Round) error) (stacks.Info, error) {
	r := newReader(in, each)
	for r.rounds.err == nil && r.in.Scan() {
		r.readLine()
		if len(r.frames) > lines.MaxDepth {
			return r.rounds.info, r.in.TooDeep()
		}
	}
	if err := r.in.Err(); err != nil && r.rounds.err == nil {
		return r.rounds.info, err
	}
	r.endSample()
	if !r.sawFrames && len(r.events.counts) > 0 && r.rounds.err == nil {
		return r.rounds.info, errors.New("its samples have no frames; use perf record -g, and let perf script -F include ip and sym")
	}
	r.rounds.finish()
	if r.rounds.err != nil {
		return r.rounds.info, r.rounds.err
	}
	return r.rounds.info, r.in.Verdict(r.rounds.info.Samples > 0, r.events.doubts()...)
}

// maxCached bounds the cache of frame lines, for files with the addresses of many processes.
const maxCached = 1 << 16

type reader struct {
	in     *lines.Scanner
	cache  stacks.Cache[string, frameLine]
	table  stackTable
	events events
	rounds rounds

	// The sample that is being read. Its header is zero if it has none.
	header header
	frames []frameLine
	// headerFrame says that the one frame came from the header's line, as it does without call chains.
	headerFrame bool
	// firstLine is the sample's first, kept until the sample is known to be one.
	firstLine lines.Line
	// doubtful holds the lines of the frames that lack their end, by their place in frames.
	doubtful map[int]lines.Line

	// lastLine is the number of the line before. spacing is the distance between two lines of a
	// sample, which is 2 if every line break was doubled. A greater distance ends the sample.
	lastLine, spacing int

	// What the file has shown so far. sawEnds is about frameLine.ended.
	sawHeaders, sawFrames, sawEnds bool
}

func newReader(in io.Reader, each func(stacks.Round) error) *reader {
	return &reader{in: lines.NewScanner(in), doubtful: map[int]lines.Line{}, rounds: newRounds(each), spacing: 1}
}

// readLine reads the scanner's current line.
func (r *reader) readLine() {
	distance := r.in.Number() - r.lastLine
	r.lastLine = r.in.Number()
	if f, known := r.cache[string(r.in.Line)]; known {
		r.addFrame(f, distance)
		return
	}
	if r.in.Line[0] == '#' {
		r.readComment()
		return
	}
	// perf indents a srcline by two spaces.
	if len(r.frames) > 0 && (r.in.Indent == 2 || !bytes.Contains(r.in.Line, []byte(" "))) && r.frames[len(r.frames)-1].addSource(r.in.Line) {
		return
	}
	text := string(r.in.Line)
	h := parseHeader(text)
	if h.certain() {
		r.sawHeaders = true
		r.startSample(h)
		return
	}
	if f, ok := parseFrame(text); ok && r.mayBeFrame(f) {
		r.cache.Put(text, f, maxCached)
		r.addFrame(f, distance)
	} else if r.sawHeaders {
		r.in.Skip()
	} else {
		r.startSample(h) // it is a header if frames follow
	}
}

// mayBeFrame tells a frame from another line that starts with a word such as "dd" or "add". perf
// gives an address a tab and 16 columns, though a web page may have lost them.
func (r *reader) mayBeFrame(f frameLine) bool {
	const addressEnd = len("\t") + 16
	address, _, _ := bytes.Cut(r.in.Line, []byte(" "))
	return r.in.Indent+len(address) >= addressEnd || r.sawHeaders && (f.ended || r.in.Indent > 0)
}

// perf script --header gives the time of day for a file that was recorded with -k:
//
//	# reference time: 2026-01-31 12:00:00.223422 = 1769860800.223422 (TOD) = 745.176416864 (monotonic)
var referenceTime = regexp.MustCompile(`^# reference time: .* = ([\d.]+) \(TOD\) = ([\d.]+) `)

func (r *reader) readComment() {
	if host, ok := bytes.CutPrefix(r.in.Line, []byte("# hostname : ")); ok {
		r.rounds.info.Host = string(host)
	}
	if part := referenceTime.FindSubmatch(r.in.Line); part != nil {
		sinceEpoch, _ := time.ParseDuration(string(part[1]) + "s")
		sinceBoot, _ := time.ParseDuration(string(part[2]) + "s")
		r.rounds.boot = time.Unix(0, 0).Add(sinceEpoch - sinceBoot)
	}
}

func (r *reader) startSample(h header) {
	r.endSample()
	r.header, r.firstLine = h, r.in.Current()
	if f, ok := parseFrame(h.rest); ok {
		r.appendFrame(f)
		r.headerFrame = true
	}
}

func (r *reader) addFrame(f frameLine, distance int) {
	switch {
	case r.header.certain() && (len(r.frames) == 0 || r.headerFrame):
		// Before a call chain, what looked like a frame in the header was the address of the event's data.
		r.frames, r.headerFrame = r.frames[:0], false
		clear(r.doubtful)
		r.spacing = distance
	case distance > r.spacing || r.firstLine.Number == 0:
		r.endSample()
		r.firstLine = r.in.Current()
	}
	r.appendFrame(f)
}

func (r *reader) appendFrame(f frameLine) {
	r.sawEnds = r.sawEnds || f.ended
	if f.garbled || !f.ended && r.sawEnds {
		r.doubtful[len(r.frames)] = r.in.Current()
	}
	r.frames = append(r.frames, f)
}

// endSample hands on the sample that was being read, if there is one.
func (r *reader) endSample() {
	switch {
	case r.firstLine.Number == 0, strings.HasPrefix(r.header.event, recordPrefix):
	case !r.header.certain() && (len(r.frames) == 0 || r.sawHeaders): // other text, or frames whose header is lost
		r.in.SkipEarlier(r.firstLine)
	case r.events.admit(r.header.event):
		r.rounds.add(r.newSample())
	}
	r.header, r.firstLine = header{}, lines.Line{}
	r.frames, r.headerFrame = r.frames[:0], false
	clear(r.doubtful)
}

func (r *reader) newSample() sample {
	readable := len(r.frames)
	for at, line := range r.doubtful {
		if f := &r.frames[at]; f.garbled || !f.ended { // a srcline may have ended it since
			r.in.SkipEarlier(line)
			*f = frameLine{address: f.address, name: stacks.Omitted}
			readable--
		}
	}
	r.sawFrames = r.sawFrames || readable > 0
	if len(r.frames) == 0 {
		r.frames = append(r.frames, frameLine{name: stacks.NoFrames})
	}
	process, kernel := r.table.stacks(r.frames)
	return sample{r.header, process, kernel}
}

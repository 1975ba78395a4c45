package backtrace

import (
	"strings"

	"pmprof/stacks/lines"
)

// maxReparsed bounds the bytes that are parsed for one frame, whose text is parsed anew with each line.
const maxReparsed = 2 << 20

// pendingFrame is the newest frame, to which the next lines may add. gdb wraps a line between its
// parts and indents the rest, but a mail program wraps at any space, and a log puts the lines of
// others in between. So each line is joined on trial, and the reading that makes most sense stands.
type pendingFrame struct {
	number int
	// inSequence says that the number is 0, or one more than that of the frame before.
	inSequence bool
	// padded says that the number has a leading zero, as quickstack writes it.
	padded     bool
	lineNumber int
	// latest is the reading of all the lines so far, and best the best of any. Both are nil when
	// there is no frame.
	latest, best *frameText
	// doubtful holds the lines that best leaves out, to be reported if it stays the best.
	doubtful []lines.Line
	reparsed int
}

func (p *pendingFrame) exists() bool { return p.best != nil }

// unfinished reports whether the frame makes full sense only if more of it follows.
func (p *pendingFrame) unfinished() bool {
	return p.exists() && p.best.understood != fully && !p.latest.ended
}

// mayBeAddressAlone reports whether the frame reads as an address without a name, which is also how
// one of gdb's does that was wrapped before its "in".
func (p *pendingFrame) mayBeAddressAlone() bool {
	return p.exists() && !p.best.fromGDB && p.best.name == ""
}

// join tries text, from the scanner's current line, as the frame's next part. It reports whether the
// text may be that.
func (p *pendingFrame) join(text []byte, in *lines.Scanner, indented bool) bool {
	if !p.exists() || p.latest.ended || p.reparsed > maxReparsed {
		return false
	}
	before := p.latest.arguments.withoutValues(p.latest.text)
	joined := parseFrame(strings.TrimSpace(before+" "+string(text)), true)
	p.reparsed += len(joined.text)
	if joined.ended && joined.understood != fully {
		return false
	}
	p.latest = joined
	if joined.improvesOn(p.best) {
		p.best, p.doubtful = joined, nil
		return true
	}
	if !indented { // an indented line that is no part of the frame is one of its local variables
		p.doubtful = append(p.doubtful, in.Current())
	}
	return true
}

// improvesOn reports whether the line that f has more than an earlier reading belongs to the frame.
func (f *frameText) improvesOn(earlier *frameText) bool {
	if f.understood == earlier.understood {
		return f.understood == fully || !earlier.arguments.closed() || f.name != earlier.name && f.understood != unreadable
	}
	// An address alone is a whole frame of eu-stack's, until "in" shows that it was the start of gdb's.
	return f.understood > earlier.understood || f.fromGDB && !earlier.fromGDB
}

// addDetail takes a line that eu-stack indents below a frame, and reports whether text is one:
//
//	[99f9]@0x56060f170000+0x1329
//	/src/a.cc:15:4
func (p *pendingFrame) addDetail(text string) bool {
	if p.best.fromGDB || p.latest.understood != fully {
		return false
	}
	detailed := *p.best // the cache shares the original
	if id, _, ok := strings.Cut(text, "]@0x"); ok && text[0] == '[' {
		detailed.buildID = id[1:]
	} else if isSource(text) && (text[0] == '/' || !strings.Contains(text, " ")) {
		detailed.source = text
	} else {
		return false
	}
	detailed.ended, detailed.asCalled = true, nil
	p.latest, p.best = &detailed, &detailed
	return true
}

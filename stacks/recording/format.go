// Package recording reads and writes pmprof's own file of timed samples. FORMAT.md, beside this file,
// specifies the format.
package recording

import "bytes"

const (
	magic = "pmprof recording "
	// latestVersion is the version that is written. Every earlier one is still read.
	latestVersion = 2
)

// The kinds of record.
const (
	kindInfo   = 'I'
	kindString = 'S'
	kindFrame  = 'F'
	kindStack  = 'K'
	kindThread = 'T'
	kindVars   = 'V'
	kindWait   = 'W'
	kindWakeup = 'U'
	kindRound  = 'R'
	kindForget = 'X'
	kindEnd    = 'E'
)

// A sample's flags: its state, and which optional parts follow.
const (
	stateMask   = 3
	hasCount    = 4
	hasVars     = 8
	hasCall     = 16
	hasActivity = 32
	hasWait     = 64
	hasKernel   = 128

	version1Flags = stateMask | hasCount | hasVars | hasCall
	knownFlags    = version1Flags | hasActivity | hasWait | hasKernel
)

// Limits on what a reader accepts.
const (
	maxRecord = 64 << 20
	maxDepth  = 1 << 20
	maxRound  = 1 << 20
)

// Matches reports whether a file that starts with head, once unpacked, is a recording.
func Matches(head []byte) bool {
	rest, ok := bytes.CutPrefix(head, []byte(magic))
	return ok && len(rest) > 0 && '0' <= rest[0] && rest[0] <= '9'
}

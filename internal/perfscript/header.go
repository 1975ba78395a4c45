package perfscript

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// header is the line that starts a sample. perf script -F chooses its fields, and they come in
// this order:
//
//	name   pid/tid   cpu   time         period   event         the event's own text, or a frame
//	worker 4121/4122 [001] 738.954343:  5025125  cpu-clock:u:  55bb104e1237 spin+0x17 (/opt/app)
type header struct {
	name     string
	pid, tid int
	hasTime  bool
	time     time.Duration
	// period is how many events the sample stands for, or 0 if the line does not say.
	period uint64
	event  string
	rest   string
}

// certain reports whether the line has fields that only perf's have. Otherwise any text could be it.
func (h *header) certain() bool { return h.hasTime || h.event != "" && (h.tid != 0 || h.period != 0) }

// periodWidth is the least room that perf gives a period, with the space before it. An id gets less.
const periodWidth = 11

// parseHeader works outward from the time, or else from the event, since a thread's name can hold
// spaces, digits and colons.
func parseHeader(line string) header {
	var h header
	words := strings.FieldsFunc(line, func(c rune) bool { return c == ' ' })
	before := line
	if at := slices.IndexFunc(words, isTime); at >= 0 {
		var after string
		before, after, _ = strings.Cut(line, words[at])
		h.time, _ = time.ParseDuration(strings.TrimSuffix(words[at], ":") + "s")
		h.hasTime = true
		h.parseEvent(after)
	} else if at := eventIndex(words); at >= 0 {
		before = line[:strings.LastIndex(line+" ", words[at]+" ")]
		if rest, word := cutLastWord(before); isNumber(word) && len(before)-len(rest) > periodWidth {
			before = rest
		}
		h.parseEvent(line[len(before):])
	}
	h.parseThread(before)
	return h
}

// eventIndex returns which word is the event in a line without a time, or -1. It ends in a colon, as
// a word of a thread's name may too, but it is the last word or follows a number.
func eventIndex(words []string) int {
	for i, word := range words {
		if strings.HasSuffix(word, ":") && (i == len(words)-1 || i > 0 && isNumber(strings.Trim(words[i-1], "[]"))) {
			return i
		}
	}
	return -1
}

// hybridEvent matches an event of a processor with two kinds of core, for which perf opens it twice.
var hybridEvent = regexp.MustCompile(`^cpu_(?:core|atom|lowpower)/(.*)/(\w*)$`)

// parseEvent reads the period, the event, and what follows them.
func (h *header) parseEvent(text string) {
	word, rest := cutFirstWord(text)
	if next, _ := cutFirstWord(rest); isNumber(word) && (next == "" || strings.HasSuffix(next, ":") || isHex(next)) {
		h.period, _ = strconv.ParseUint(word, 10, 64)
		text = rest
		word, rest = cutFirstWord(rest)
	}
	if strings.HasSuffix(word, ":") || strings.HasPrefix(word, recordPrefix) {
		h.event, text = strings.TrimSuffix(word, ":"), rest
	}
	if strings.HasPrefix(h.event, "cpu_") {
		h.event = strings.TrimSuffix(hybridEvent.ReplaceAllString(h.event, "$1:$2"), ":")
	}
	h.rest = strings.TrimSpace(text)
}

// miscAndDate matches the fields misc and tod, which stand between the CPU and the time.
var miscAndDate = regexp.MustCompile(`([\d\]]) +([KUHGgMESp]+ *)?(\d{4}-\d\d-\d\d [\d:.]+ *)?$`)

// parseThread reads the name, the ids and the CPU.
func (h *header) parseThread(text string) {
	rest, word := cutLastWord(text)
	if strings.Trim(word, "0123456789/[]-") != "" {
		text = miscAndDate.ReplaceAllString(text, "$1")
		rest, word = cutLastWord(text)
	}
	if strings.HasPrefix(word, "[") && isNumber(strings.Trim(word, "[-]")) {
		text = rest
		rest, word = cutLastWord(text)
	}
	pid, tid, hasBoth := strings.Cut(word, "/")
	if !hasBoth {
		pid, tid = "0", word
	}
	processID, pidErr := strconv.Atoi(pid)
	threadID, tidErr := strconv.Atoi(tid)
	if pidErr == nil && tidErr == nil {
		h.pid, h.tid = max(0, processID), max(0, threadID) // perf writes -1 for a thread that is exiting
		text = rest
	}
	h.name = strings.TrimSpace(text)
}

// isTime reports whether word is like "738.954343:".
func isTime(word string) bool {
	word, hasColon := strings.CutSuffix(word, ":")
	seconds, fraction, _ := strings.Cut(word, ".")
	return hasColon && len(fraction) >= 6 && isNumber(seconds) && isNumber(fraction)
}

func isNumber(word string) bool { return word != "" && strings.Trim(word, "0123456789") == "" }
func isHex(word string) bool    { return word != "" && strings.Trim(word, "0123456789abcdef") == "" }

func cutFirstWord(text string) (word, rest string) {
	word, rest, _ = strings.Cut(strings.TrimSpace(text), " ")
	return word, rest
}

func cutLastWord(text string) (rest, word string) {
	text = strings.TrimRight(text, " ")
	start := strings.LastIndexByte(text, ' ') + 1
	return strings.TrimRight(text[:start], " "), text[start:]
}

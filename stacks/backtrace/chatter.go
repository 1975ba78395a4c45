package backtrace

import (
	"bytes"
	"regexp"
	"slices"
)

// The pager's question stays on the line that follows it, and a prompt does when gdb reads a pipe.
var prompts = regexp.MustCompile(`^(\(gdb\) *|---?Type <(RET|return)> [^-]*---?c?\s*)+`)

// withoutPrompts returns what gdb printed after its prompts. A command that was typed there is dropped.
func withoutPrompts(line []byte) []byte {
	if !hasPrefix(line, "(gdb)") && !hasPrefix(line, "--") {
		return line
	}
	rest := line[len(prompts.Find(line)):]
	if line[0] == '-' || hasPrefix(rest, "[") || startsPlainly(rest) {
		return rest
	}
	return nil
}

// chatter is how the lines start that gdb and systemd-coredump print around their backtraces.
var chatter = []string{
	"[New ", "[Thread ", "[Inferior ", "[Current thread ", "[Switching to ", "[Detaching ", "No locals.", "No symbol table info",
	"Using host libthread_db", "Reading symbols from", "Loaded symbols for", "(No debugging symbols", "(no debugging symbols",
	"Attaching to ", "Detaching from ", "Current language:", "Program terminated with", "Program received signal", "warning: ",
	"ELF object binary architecture:",
}

func isChatter(line []byte) bool {
	return slices.ContainsFunc(chatter, func(start string) bool { return hasPrefix(line, start) })
}

// isSourceLine reports whether gdb shows a line of the program there, as in "12\t  abort();".
func isSourceLine(line []byte) bool {
	afterNumber := bytes.TrimLeft(line, "0123456789")
	return len(afterNumber) < len(line) && hasPrefix(afterNumber, "\t")
}

// isLocation reports whether the line is a frame without a number, with which gdb says where the
// process is when it has attached.
func isLocation(line []byte) bool {
	if !bytes.Contains(line, []byte(" (")) {
		return false
	}
	f := parseFrame(string(line), false)
	return f.name != "" && f.arguments.found() && (f.hasAddress || f.hasPlace())
}

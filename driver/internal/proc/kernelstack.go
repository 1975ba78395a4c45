package proc

import (
	"os"
	"strings"

	"pmprof/stacks"
)

// KernelStack returns the kernel's functions in which a thread sleeps, innermost first. Only root may see all
// of them. Others get the innermost one, from wchan.
func KernelStack(tid int) []stacks.Frame {
	text, err := os.ReadFile(Path(tid, "stack"))
	if err != nil {
		text, _ = os.ReadFile(Path(tid, "wchan"))
	}
	return parseKernelStack(string(text))
}

// parseKernelStack reads lines such as "[<0>] fuse_file_mmap+0x9c/0x150 [fuse]", or a bare name. An address
// without a name is written as a number.
func parseKernelStack(text string) (frames []stacks.Frame) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(strings.TrimPrefix(line, "[<0>]"))
		if len(fields) == 0 || strings.HasPrefix(fields[0], "0") {
			continue
		}
		frame := stacks.Frame{Module: "[kernel]", Kernel: true}
		frame.Name, _, _ = strings.Cut(fields[0], "+")
		if len(fields) > 1 {
			frame.Module = fields[1]
		}
		frames = append(frames, frame)
	}
	return frames
}

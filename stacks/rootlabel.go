package stacks

import "strings"

// RootLabel returns the labels that rules, captures, --processes and --threads have put below a stack's functions,
// joined by semicolons. It is "" for a stack without any.
func (s *Stack) RootLabel() string {
	var labels []string
	for _, frame := range s.Frames() {
		if *frame != (Frame{Label: frame.Label}) || frame.Label == NoFrames {
			break
		}
		labels = append(labels, frame.Label)
	}
	return strings.Join(labels, "; ")
}

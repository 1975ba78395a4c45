package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"pmprof/stacks"
)

// goroutinesText returns ": 7, 8, 9, and 20 more".
func goroutinesText(goroutines []stacks.Thread, most int) string {
	var ids []uint64
	for _, g := range goroutines {
		ids = append(ids, g.GoroutineID())
	}
	slices.Sort(ids)
	var words []string
	for _, id := range ids[:min(len(ids), most)] {
		words = append(words, strconv.FormatUint(id, 10))
	}
	if more := len(ids) - most; more > 0 {
		words = append(words, fmt.Sprintf("and %d more", more))
	}
	return ": " + strings.Join(words, ", ")
}

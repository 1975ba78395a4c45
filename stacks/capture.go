package stacks

import (
	"regexp"
	"strings"
)

var cName = regexp.MustCompile(`^\w+$`)

// MayBeAlias says whether a frame's name could be the C library's own name for a function. The library
// uses longer names than its callers do, such as __GI___libc_write for write.
func MayBeAlias(name, function string) bool {
	return strings.HasPrefix(name, "_") && strings.Contains(name, function) && cName.MatchString(name)
}

// Text returns the capture as --capture takes it.
func (c Capture) Text() string { return c.Name + "=" + c.Function + ":" + c.Expression }

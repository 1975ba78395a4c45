// Package report holds the formats that people read in a terminal. Each is a stacks.Writer.
package report

import (
	"bufio"
	"fmt"
	"io"

	"github.com/fatih/color"
)

// page buffers a report, and keeps its first write error for flush.
type page struct {
	out      *bufio.Writer
	coloured bool
}

func newPage(w io.Writer, coloured bool) page { return page{bufio.NewWriter(w), coloured} }

func (p page) printf(format string, args ...any) { fmt.Fprintf(p.out, format, args...) }

func (p page) heading(format string, args ...any) {
	p.printf("%s\n", p.paint(fmt.Sprintf(format, args...), color.Bold))
}

func (p page) flush() error { return p.out.Flush() }

// paint returns text in a style, if the page is in colour.
func (p page) paint(text string, style ...color.Attribute) string {
	if !p.coloured || text == "" {
		return text
	}
	c := color.New(style...)
	c.EnableColor() // the package's own guess looks only at stdout
	return c.Sprint(text)
}

func percent(part, whole float64) string {
	if whole == 0 {
		return "0.0%"
	}
	return fmt.Sprintf("%.1f%%", 100*part/whole)
}

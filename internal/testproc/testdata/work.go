// Works through maps, sorting and the collector.
package main

import (
	"fmt"
	"slices"
)

type index struct{ words []string }

//go:noinline
func (x *index) fill() {
	for i := range 500 {
		x.words = append(x.words, fmt.Sprint(i*7919%1000))
	}
	slices.Sort(x.words)
}

func main() {
	fmt.Println("ready")
	for {
		new(index).fill()
	}
}

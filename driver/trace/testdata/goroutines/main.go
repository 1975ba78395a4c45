// Goroutines whose stacks grow, and so move, while they are in traced calls.
package main

import (
	"fmt"
	"runtime"
	"sync"
)

//go:noinline
func descend(depth int) int {
	var room [512]int
	room[depth] = depth
	if depth == 0 {
		runtime.Gosched()
		return 0
	}
	return descend(depth-1) + room[depth]
}

func main() {
	var all sync.WaitGroup
	sums := make([]int, 4)
	for i := range sums {
		all.Go(func() { sums[i] = descend(20) })
	}
	all.Wait()
	fmt.Println(sums)
}

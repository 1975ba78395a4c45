// Command switches moves between a goroutine's stack and the system stack, in the way that its argument names.
package main

// void c_loop(void);
// void c_start_thread(void);
import "C"

import (
	"fmt"
	"os"
	"time"
)

var sum int

//go:noinline
func spin() {
	for i := range 100_000 {
		sum += i
	}
}

//export relay
func relay() { spin() }

//go:noinline
func clock() {
	for {
		sum += time.Now().Nanosecond()
	}
}

//go:noinline
func grow(depth int) int {
	var room [50]int
	room[depth%50] = depth
	if depth > 0 {
		return grow(depth-1) + room[sum&31]
	}
	return 0
}

var grown = make(chan int)

func grower() { grown <- grow(300) }

func main() {
	fmt.Println("ready")
	switch os.Args[1] {
	case "callback":
		C.c_loop()
	case "thread":
		C.c_start_thread()
	case "clock":
		clock()
	}
	for {
		go grower()
		<-grown
	}
}

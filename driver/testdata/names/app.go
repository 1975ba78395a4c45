// Spins in the function that its argument names, or else in serve.
package main

import (
	"fmt"
	"os"
	"runtime"
	"time"
)

var sink int

//go:noinline
func serve() {
	for sink != 1 {
		sink += 2
	}
}

//go:noinline
func count() {
	var stats runtime.MemStats
	for {
		runtime.ReadMemStats(&stats) // It works on the system stack.
	}
}

//go:noinline
func clock() {
	for time.Now().Unix() > 0 {
	}
}

func main() {
	fmt.Println("ready")
	switch os.Args[len(os.Args)-1] {
	case "count":
		count()
	case "clock":
		clock()
	}
	serve()
}

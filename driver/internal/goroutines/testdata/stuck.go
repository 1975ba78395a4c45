// A server whose requests all queue at one mutex, beside goroutines in other waits. For each line that it reads, it prints
// its own goroutine dump, and then a line "end".
package main

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"sync"
	"time"
)

var (
	ledger sync.Mutex
	index  sync.RWMutex
)

func post(http.ResponseWriter, *http.Request) {
	ledger.Lock()
	defer ledger.Unlock()
}

func audit(locked chan<- bool) {
	ledger.Lock()
	index.Lock()
	locked <- true
	time.Sleep(time.Hour)
}

func lookUp() { index.RLock() }

func descend(depth int, never chan int) int {
	if depth == 0 {
		return <-never
	}
	return descend(depth-1, never) + 1
}

func main() {
	locked := make(chan bool)
	go audit(locked)
	<-locked
	go lookUp()
	go descend(20, make(chan int))
	go func() { make(chan int) <- 1 }()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go http.Serve(listener, http.HandlerFunc(post))
	for range 32 {
		go http.Get("http://" + listener.Addr().String())
	}
	fmt.Println("ready")
	dump := make([]byte, 8<<20)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Printf("%s\nend\n", dump[:runtime.Stack(dump, true)])
	}
}

// Spins in C, or with an argument sleeps there.
package main

/*
#include <stdio.h>
#include <unistd.h>
static volatile long sink;
__attribute__((noipa)) void c_work(int asleep) {
	puts("ready");
	fflush(stdout);
	for (;;) if (asleep) pause(); else sink++;
}
*/
import "C"

import "os"

//go:noinline
func handler() { C.c_work(C.int(len(os.Args) - 1)) }

func main() { handler() }

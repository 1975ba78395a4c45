// A thread called cruncher spins in crunch, and the main thread waits until stdin has a line.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>

static volatile unsigned long sink;

__attribute__((noinline)) static void crunch(void) {
  for (int i = 0; i < 1000000; i++) sink += i;
}

static void *cruncher_main(void *unused) {
  for (;;) crunch();
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, cruncher_main, NULL);
  pthread_setname_np(thread, "cruncher");
  puts("ready");
  fflush(stdout);
  getchar();
  puts("bye");
  return 0;
}

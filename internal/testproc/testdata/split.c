// Splits each 10 ms 60/30/10 over three callers, the second inlined. Other threads sleep.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static volatile long sink;

static long phase(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_nsec % 10000000;
}

__attribute__((noipa)) void burn(long from, long to) {
	for (long at; (at = phase()) >= from && at < to;)
		for (int i = 0; i < 50; i++) sink++;
}

__attribute__((noipa)) void sixty(void) { burn(0, 6000000); sink++; }
static inline __attribute__((always_inline)) void thirty(void) { burn(6000000, 9000000); sink++; }
__attribute__((noipa)) void ten(void) { burn(9000000, 10000000); sink++; }

static void *sleeper(void *unused) {
	pthread_setname_np(pthread_self(), "sleeper");
	for (;;) pause();
}

int main(int argc, char **argv) {
	pthread_t thread;
	for (int i = argc > 1 ? atoi(argv[1]) : 0; i > 0; i--) pthread_create(&thread, NULL, sleeper, NULL);
	puts("ready");
	fflush(stdout);
	for (;;) {
		sixty();
		thirty();
		ten();
	}
}

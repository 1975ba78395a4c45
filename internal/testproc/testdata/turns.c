// A thread that does two things by turns, and measures their shares itself. For each line of input it
// prints the share of the second since the line before.
//   calls  computes, and sits in long system calls
//   naps   sleeps, and computes
// A second argument adds that many threads that spin.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

static volatile double spent[2];
static volatile long sink;

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

__attribute__((noipa)) void compute(double seconds) {
	for (double end = now() + seconds; now() < end;) sink++;
}

__attribute__((noipa)) void long_calls(void) {
	size_t size = 64 << 20;
	munmap(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0), size);
	sink++;
}

__attribute__((noipa)) void nap(void) {
	nanosleep(&(struct timespec){0, 1000000}, NULL);
	sink++;
}

static void *alternate(void *mode) {
	int calls = !strcmp(mode, "calls");
	pthread_setname_np(pthread_self(), "turns");
	for (;;) {
		double start = now();
		calls ? long_calls() : nap();
		double middle = now();
		compute(calls ? middle - start : 0.001);
		spent[0] += middle - start;
		spent[1] += now() - middle;
	}
}

static void *spin(void *unused) { for (;;) __asm__ volatile(""); }

int main(int argc, char **argv) {
	pthread_t thread;
	pthread_create(&thread, NULL, alternate, argv[1]);
	for (int i = argc > 2 ? atoi(argv[2]) : 0; i > 0; i--) pthread_create(&thread, NULL, spin, NULL);
	setlinebuf(stdout);
	puts("ready");
	for (char line[80]; fgets(line, sizeof line, stdin); spent[0] = spent[1] = 0) printf("%f\n", spent[1] / (spent[0] + spent[1] + 1e-9));
}

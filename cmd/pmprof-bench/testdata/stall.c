// One busy thread and sleeping others, all 30 calls deep. The busy one spins on the clock and notes
// each gap. For each line of input it prints, since the line before: the nanoseconds that passed,
// those lost in gaps of any cause, and then each gap during which it was put to sleep.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { DEPTH = 30, LEAST_GAP = 1000, MOST_STALLS = 1 << 20 };
static volatile long stalls[MOST_STALLS], count, lost;
static pthread_barrier_t started;

static long now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000 + t.tv_nsec;
}

static long sleeps(void) {
	struct rusage usage;
	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nvcsw;
}

static void spin(void) {
	for (long slept = sleeps(), before = now();;) {
		long after = now(), gap = after - before;
		if (before = after, gap < LEAST_GAP) continue;
		lost += gap;
		long total = sleeps();
		if (total != slept) stalls[count % MOST_STALLS] = gap, count++;
		slept = total;
		before = now();
	}
}

__attribute__((noipa)) void descend(int depth, void *busy) {
	volatile char locals[96];
	locals[0] = depth;
	if (depth) descend(depth - 1, busy);
	else if (pthread_barrier_wait(&started), busy) spin();
	else for (;;) pause();
	locals[1] = locals[0];
}

// A capture of this argument has to unwind every frame, and follow a pointer out of the stack.
__attribute__((noipa)) void serve(const char *volatile request) { descend(DEPTH, (void *)1); request = NULL; }

static void *run(void *busy) {
	if (busy) serve(strdup("GET /"));
	else descend(DEPTH, NULL);
	return NULL;
}

int main(int argc, char **argv) {
	int threads = atoi(argv[1]);
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 128 << 10);
	pthread_barrier_init(&started, NULL, threads);
	for (long i = 1; i < threads; i++)
		if (pthread_create(&(pthread_t){0}, &small, run, (void *)(long)(i == 1))) return 1;
	pthread_barrier_wait(&started);
	setlinebuf(stdout);
	puts("ready");
	char line[80];
	for (long since = now(), told = 0, told_lost = 0; fgets(line, sizeof line, stdin); puts("")) {
		long time = now(), all_lost = lost;
		printf("%ld %ld", time - since, all_lost - told_lost);
		for (since = time, told_lost = all_lost; told < count; told++) printf(" %ld", stalls[told % MOST_STALLS]);
	}
	_exit(0);
}

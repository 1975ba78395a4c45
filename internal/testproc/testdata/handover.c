// Work whose shares a sampler easily gets wrong, with the program's own measure of them. For each line of
// input it prints the shares of wall time since the line before, in thousandths, and a pair's turns so far.
//   pair MICROSECONDS SERVER_CPU CLIENT_CPU  two threads pass a byte back and forth; a CPU of -1 is any
//   crowd THREADS                            that many threads spin
//   threads, processes                       each lives for a millisecond, and the next starts when it has ended
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static double turn;
static volatile long turns;
static int cpus[2], requests[2], replies[2];
// The time in parse, in memory that children share.
static volatile double *parsing;

static double read_clock(clockid_t clock) {
	struct timespec t;
	clock_gettime(clock, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static double now(void) { return read_clock(CLOCK_MONOTONIC); }

static inline __attribute__((always_inline)) double burn(double seconds) {
	double start = now(), end;
	while ((end = now()) < start + seconds)
		for (volatile int i = 0; i < 20; i++) {}
	return end - start;
}

FRAME void parse(double seconds) { *parsing += burn(seconds); }
FRAME void reply(double seconds) { burn(seconds); }

static void settle(const char *name, int cpu) {
	pthread_setname_np(pthread_self(), name);
	cpu_set_t set;
	CPU_ZERO(&set);
	CPU_SET(cpu < 0 ? 0 : cpu, &set);
	if (cpu >= 0) sched_setaffinity(0, sizeof set, &set);
}

static void *server(void *unused) {
	settle("measured", cpus[0]);
	for (char byte; read(requests[0], &byte, 1) == 1;) {
		parse(turn * 0.75);
		reply(turn * 0.25);
		turns++;
		write(replies[1], &byte, 1);
	}
	exit(1);
}

// The client's turns vary in length, so that no rate of sampling is in step with the pair.
static void *client(void *unused) {
	settle("client", cpus[1]);
	for (char byte = 0; write(requests[1], &byte, 1) == 1 && read(replies[0], &byte, 1) == 1;) reply(turn * (0.5 + drand48()));
	exit(1);
}

static void *spin(void *name) {
	settle(name, -1);
	for (;;) reply(1);
}

static void *brief(void *unused) {
	parse(0.001);
	return NULL;
}

static void *start_threads(void *unused) {
	settle("starter", -1);
	for (pthread_t thread;; pthread_join(thread, NULL)) pthread_create(&thread, NULL, brief, NULL);
}

static void *start_processes(void *unused) {
	settle("starter", -1);
	for (;; wait(NULL))
		if (fork() == 0) _exit(brief(NULL) != NULL);
}

int main(int argc, char **argv) {
	parsing = mmap(NULL, sizeof *parsing, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_t measured, other;
	if (!strcmp(argv[1], "pair")) {
		turn = atof(argv[2]) / 1e6;
		cpus[0] = atoi(argv[3]);
		cpus[1] = atoi(argv[4]);
		if (pipe(requests) || pipe(replies)) return 1;
		pthread_create(&measured, NULL, server, NULL);
		pthread_create(&other, NULL, client, NULL);
	} else if (!strcmp(argv[1], "crowd")) {
		pthread_create(&measured, NULL, spin, "measured");
		for (int i = atoi(argv[2]); i > 1; i--) pthread_create(&other, NULL, spin, "other");
	} else {
		pthread_create(&measured, NULL, strcmp(argv[1], "threads") ? start_processes : start_threads, NULL);
	}
	clockid_t cpu_clock;
	pthread_getcpuclockid(measured, &cpu_clock);
	setlinebuf(stdout);
	puts("ready");
	double before[3] = {0};
	for (char line[80]; fgets(line, sizeof line, stdin);) {
		double after[3] = {now(), read_clock(cpu_clock), *parsing}, wall = after[0] - before[0];
		printf("cpu=%.0f parse=%.0f turns=%ld\n", 1000 * (after[1] - before[1]) / wall, 1000 * (after[2] - before[2]) / wall, turns);
		memcpy(before, after, sizeof before);
	}
	_exit(0);
}

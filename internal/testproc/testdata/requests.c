// Serves two requests through the same code: "GET /slow" for 75% of the time and "GET /fast" for 25%.
// Only the caller tells them apart, so that a test can check that a value belongs to its stack.
// Another thread sleeps in wait_for while the job that it points to is renamed by lines of input.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct job {
	struct job *next;
	char name[32];
} job = {&job, "first"};

long generation = 42;
char long_text[5000];
const char *odd_text = "a \"quoted\" caf\xc3\xa9;\n", *bad_pointer = (char *)8;
static volatile long sink;

static long now(void) {
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000000 + t.tv_nsec / 1000;
}

__attribute__((noipa)) void keep(const void *value) { sink += value != NULL; }

__attribute__((noipa)) void serve(const char *request, long microseconds, int unused) {
	for (long end = now() + microseconds; now() < end;)
		for (int i = 0; i < 2000; i++) sink++;
	keep(request);
	sink++;
}

__attribute__((noipa)) void slow_client(void) { serve("GET /slow", 2250, sink); sink++; }
__attribute__((noipa)) void fast_client(void) { serve("GET /fast", 750, sink); sink++; }

static void *server(void *unused) {
	pthread_setname_np(pthread_self(), "server");
	for (;;) slow_client(), fast_client();
}

__attribute__((noipa)) void wait_for(struct job *awaited) {
	for (;;) pause(), keep(awaited);
}

static void *waiter(void *unused) {
	pthread_setname_np(pthread_self(), "waiter");
	wait_for(&job);
	return NULL;
}

int main(void) {
	pthread_t thread;
	memset(long_text, 'x', sizeof long_text - 1);
	pthread_create(&thread, NULL, server, NULL);
	pthread_create(&thread, NULL, waiter, NULL);
	setlinebuf(stdout);
	puts("ready");
	while (scanf("%31s", job.name) == 1) printf("%ld\n", generation);
}

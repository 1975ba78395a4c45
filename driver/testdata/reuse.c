// Serves three kinds of request through one buffer on the heap, every few microseconds. The kind is both in the buffer and
// in the name of a caller, so a test can tell whether a value belongs to its stack. The callees keep the request in
// different places, and one of them sleeps.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define APART __attribute__((noipa))
struct request {
	long number;
	char *path;
};
static volatile long sink;

APART void spin(int turns) {
	for (int i = 0; i < turns; i++) sink++;
}

// This needs the registers that a callee must save, so it moves the request to the stack.
APART void parse(long a, long b, long c) {
	spin(3000);
	sink += a + b + c;
}

APART void serve(struct request *request) {
	spin(3000);
	parse(1, 2, 3);
	for (int i = 0; i < 1000; i++) sink++;
	if (request->number % 32 == 0) nanosleep(&(struct timespec){0, 20000}, NULL);
	__asm__ volatile("" : : "r"(request) : "memory");
}

#define CLIENT(name) \
	APART void name##_client(struct request *request) { \
		strcpy(request->path, #name); \
		request->number++; \
		serve(request); \
		strcpy(request->path, "stale"); \
	}
CLIENT(read)
CLIENT(write)
CLIENT(list)

int main(void) {
	struct request *request = calloc(1, sizeof *request);
	request->path = malloc(64);
	puts("ready");
	fflush(stdout);
	for (;;) read_client(request), write_client(request), list_client(request);
}

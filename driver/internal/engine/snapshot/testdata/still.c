// Has one thread, whose stack never changes once it is ready. The argument says what it does there.
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
#define AFTER __asm__ volatile("")

static volatile long size = 200;

FRAME void spin(void) {
	puts("ready");
	fflush(stdout);
	while (size) continue;
}

FRAME void recurse(int depth) {
	volatile char room[1024];
	room[0] = 0;
	if (depth > 1) recurse(depth - 1);
	else spin();
	room[1] = room[0];
}

FRAME void deep(void) { recurse(300); AFTER; }

// Only the frame pointer tells where these two frames end, and they are reached through a pointer.
FRAME void read_on_alloca(void) {
	char *room = __builtin_alloca(size);
	puts("ready");
	fflush(stdout);
	while (read(0, room, 1) == 1) continue;
}

FRAME void poll_on_alloca(void) {
	struct pollfd *input = __builtin_alloca(size);
	*input = (struct pollfd){.events = POLLIN};
	for (char line[80]; puts("ready"), fflush(stdout), poll(input, 1, -1) == 1 && read(0, line, sizeof line) > 0;) continue;
}

FRAME void read_plainly(void) {
	puts("ready");
	fflush(stdout);
	for (char byte; read(0, &byte, 1) == 1;) continue;
}

int main(int argc, char **argv) {
	const char *name = argv[argc - 1];
	void (*volatile run)(void) = spin;
	if (!strcmp(name, "deep")) run = deep;
	if (!strcmp(name, "read")) run = read_plainly;
	if (!strcmp(name, "read_on_alloca")) run = read_on_alloca;
	if (!strcmp(name, "poll_on_alloca")) run = poll_on_alloca;
	run();
	AFTER;
	return 0;
}

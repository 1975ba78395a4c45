// Obeys a command on each line, and answers "done":
//   run LIBRARY     unload the last library, and have a thread spin in this one
//   swap ONE OTHER  have a thread load, call and unload the two by turns, through via_one and via_other
//   fork            start a child that spins in child_work
//   exec PROGRAM    become that program, which answers instead
//   exit
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile long turns;
static char first[512], second[512];
static pthread_barrier_t loaded;

static inline __attribute__((always_inline)) void visit(const char *path, int announce) {
	void *library = dlopen(path, RTLD_NOW);
	if (!library) exit(3);
	if (announce) pthread_barrier_wait(&loaded);
	((void (*)(volatile long *))dlsym(library, "enter"))(&turns);
	dlclose(library);
}

__attribute__((noipa)) void via_one(void) { turns = 50000; visit(first, 0); turns++; }
__attribute__((noipa)) void via_other(void) { turns = 50000; visit(second, 0); turns++; }

static void *guest(void *unused) {
	visit(first, 1);
	return NULL;
}

static void *swapper(void *unused) {
	for (;;) via_one(), via_other();
}

__attribute__((noipa)) void child_work(void) { for (;;) turns++; }

int main(void) {
	pthread_t thread = 0;
	pthread_barrier_init(&loaded, NULL, 2);
	setlinebuf(stdout);
	puts("ready");
	for (char line[1024]; fgets(line, sizeof line, stdin) && strcmp(line, "exit\n"); puts("done")) {
		if (!strncmp(line, "run ", 4)) {
			if (thread) turns = 0, pthread_join(thread, NULL);
			sscanf(line, "run %[^\n]", first);
			turns = -1;
			pthread_create(&thread, NULL, guest, NULL);
			pthread_barrier_wait(&loaded);
		} else if (sscanf(line, "swap %s %s", first, second) == 2) {
			pthread_create(&thread, NULL, swapper, NULL);
		} else if (sscanf(line, "exec %[^\n]", first) == 1) {
			execl(first, first, NULL);
		} else if (fork() == 0) {
			child_work();
		}
	}
	puts("done");
	_exit(0);
}

// One thread runs, one waits for a mutex that the main thread holds, and the main thread waits for input.
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>

pthread_mutex_t held;

static void *run(void *unused) {
	prctl(PR_SET_NAME, "runner");
	for (;;) __asm__ volatile("");
}

static void *wait_for_mutex(void *unused) {
	prctl(PR_SET_NAME, "waiter");
	return pthread_mutex_lock(&held), NULL;
}

int main(void) {
	pthread_t thread;
	pthread_mutex_lock(&held);
	pthread_create(&thread, NULL, wait_for_mutex, NULL);
	pthread_create(&thread, NULL, run, NULL);
	puts("ready");
	fflush(stdout);
	return getchar();
}

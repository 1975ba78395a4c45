// Eight threads pass two locks around as fast as they can, and never deadlock: they take them in one order, or
// one at a time. Read at different moments, their waits and owners still form cycles.
// The argument is a number of other threads, which wait on a condition for ever.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

pthread_mutex_t locks[2], queue;
pthread_cond_t never;

static void hold(pthread_mutex_t *lock) {
	pthread_mutex_lock(lock);
	usleep(1);
	pthread_mutex_unlock(lock);
}

static void *work(void *unused) {
	for (;;) {
		hold(&locks[0]);
		hold(&locks[1]);
		pthread_mutex_lock(&locks[0]);
		hold(&locks[1]);
		pthread_mutex_unlock(&locks[0]);
	}
}

static void *idle(void *unused) {
	pthread_mutex_lock(&queue);
	for (;;) pthread_cond_wait(&never, &queue);
}

int main(int count, char **arguments) {
	pthread_t thread;
	for (int i = 0; i < atoi(arguments[1]); i++) pthread_create(&thread, NULL, idle, NULL);
	for (int i = 0; i < 8; i++) pthread_create(&thread, NULL, work, NULL);
	puts("ready");
	fflush(stdout);
	pause();
}

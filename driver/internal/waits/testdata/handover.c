// Four threads pass two locks around as fast as they can, and never deadlock: they take them in one order, or
// one at a time. Read at different moments, their waits and owners still form cycles.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

pthread_mutex_t locks[2];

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

int main(void) {
	pthread_t thread;
	for (int i = 0; i < 4; i++) pthread_create(&thread, NULL, work, NULL);
	puts("ready");
	fflush(stdout);
	pause();
}

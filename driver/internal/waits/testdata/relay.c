// The threads "one" and "two" pass a lock between them, while "starved" never wakes. They hand it over by
// writing their ids where glibc keeps the owner, since a real unlock would wake the waiter.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

pthread_mutex_t baton;

static void *hold(void *name) {
	prctl(PR_SET_NAME, name);
	for (;;) {
		__atomic_store_n(&baton.__data.__owner, gettid(), __ATOMIC_SEQ_CST);
		usleep(gettid() % 2 ? 7000 : 11000);
	}
}

static void *starve(void *name) {
	prctl(PR_SET_NAME, name);
	return pthread_mutex_lock(&baton), NULL;
}

int main(void) {
	pthread_t thread;
	pthread_mutex_lock(&baton);
	baton.__data.__owner = 0;
	pthread_create(&thread, NULL, hold, "one");
	pthread_create(&thread, NULL, hold, "two");
	pthread_create(&thread, NULL, starve, "starved");
	usleep(30000);
	puts("ready");
	fflush(stdout);
	pause();
}

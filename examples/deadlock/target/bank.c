// Two tellers move money between two accounts, until they stop for good. An auditor goes on.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define STEP __attribute__((noipa))
static struct account {
	const char *owner;
	pthread_mutex_t lock;
} checking = {"checking"}, savings = {"savings"};
static pthread_barrier_t unlucky_moment;

STEP void transfer(struct account *from, struct account *to) {
	pthread_mutex_lock(&from->lock);
	pthread_barrier_wait(&unlucky_moment);
	pthread_mutex_lock(&to->lock);
	pthread_mutex_unlock(&to->lock);
	pthread_mutex_unlock(&from->lock);
	printf("%s to %s\n", from->owner, to->owner);
}

STEP void *deposit(void *unused) {
	pthread_setname_np(pthread_self(), "teller-1");
	for (;;) transfer(&checking, &savings);
}

STEP void *withdraw(void *unused) {
	pthread_setname_np(pthread_self(), "teller-2");
	for (;;) transfer(&savings, &checking);
}

int main(void) {
	pthread_t teller;
	pthread_barrier_init(&unlucky_moment, NULL, 3);
	pthread_create(&teller, NULL, deposit, NULL);
	pthread_create(&teller, NULL, withdraw, NULL);
	pthread_barrier_wait(&unlucky_moment);
	puts("open");
	for (fflush(stdout);;) {
		usleep(100000);
		usleep(100000);
	}
}

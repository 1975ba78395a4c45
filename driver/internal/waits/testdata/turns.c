// The main thread holds a mutex, for which "first" and then "second" wait. Each line of input passes the mutex on
// to the next of them. The argument is a file to open, and the first line of output has its descriptor.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

pthread_mutex_t turn;
sem_t got, pass;

static void *take(void *name) {
	prctl(PR_SET_NAME, name);
	pthread_mutex_lock(&turn);
	sem_post(&got);
	sem_wait(&pass);
	pthread_mutex_unlock(&turn);
	for (;;) pause();
}

static void answer(int number) {
	printf("%d\n", number);
	fflush(stdout);
	getchar();
}

int main(int count, char **arguments) {
	pthread_t thread;
	pthread_mutex_lock(&turn);
	pthread_create(&thread, NULL, take, "first");
	answer(open(arguments[1], O_RDWR | O_CREAT, 0600));
	pthread_create(&thread, NULL, take, "second");
	answer(0);
	pthread_mutex_unlock(&turn);
	sem_wait(&got);
	answer(0);
	for (;;) pause();
}

// Six tellers post to a ledger. Once, at a random moment, all of them stall for two seconds.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#define STEP __attribute__((noinline))
pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long entries, archived;

STEP void post_entry(void) {
	pthread_mutex_lock(&ledger_lock);
	entries++;
	pthread_mutex_unlock(&ledger_lock);
	entries += 0;
}

STEP void *serve_customers(void *unused) {
	for (;;) {
		usleep(40000 + rand() % 40000);
		post_entry();
	}
}

STEP void upload_archive(void) {
	sleep(2);
	archived++;
}

STEP void archive_ledger(void) {
	pthread_mutex_lock(&ledger_lock);
	upload_archive();
	pthread_mutex_unlock(&ledger_lock);
	archived++;
}

// The night begins with a line on stdin, or with its end.
STEP void *run_nightly_jobs(void *unused) {
	unsigned chance = 0;
	getchar();
	getrandom(&chance, sizeof chance, 0);
	usleep(1000000 + chance % 1000000);
	archive_ledger();
	puts("archived");
	fflush(stdout);
	for (;;)
		pause();
}

static void start(void *(*work)(void *), const char *name) {
	pthread_t thread;
	pthread_create(&thread, NULL, work, NULL);
	pthread_setname_np(thread, name);
}

int main(void) {
	for (int i = 0; i < 6; i++)
		start(serve_customers, "teller");
	start(run_nightly_jobs, "nightly");
	puts("open");
	fflush(stdout);
	pause();
}

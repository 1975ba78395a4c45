// Eight workers serve orders. More workers do not make it faster.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define STEP __attribute__((noinline))
static pthread_mutex_t stock_lock = PTHREAD_MUTEX_INITIALIZER, log_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long stock, logged;

STEP void reserve_stock(void) {
	pthread_mutex_lock(&stock_lock);
	stock--;
	pthread_mutex_unlock(&stock_lock);
	stock += 0;
}

STEP void sync_disk(void) {
	usleep(2000);
	logged++;
}

STEP void write_audit_log(void) {
	pthread_mutex_lock(&log_lock);
	sync_disk();
	pthread_mutex_unlock(&log_lock);
	logged++;
}

STEP void *serve_orders(void *unused) {
	for (;;) {
		reserve_stock();
		write_audit_log();
	}
}

int main(void) {
	for (int i = 0; i < 8; i++) {
		pthread_t worker;
		char name[16];
		pthread_create(&worker, NULL, serve_orders, NULL);
		sprintf(name, "worker-%d", i);
		pthread_setname_np(worker, name);
	}
	puts("open");
	fflush(stdout);
	pause();
}

// Starts threads that end at once, for ever.
#include <pthread.h>
#include <stdio.h>

static void *nothing(void *unused) { return NULL; }

int main(void) {
	puts("ready");
	fflush(stdout);
	for (pthread_t thread;; pthread_join(thread, NULL)) pthread_create(&thread, NULL, nothing, NULL);
}

// A server of 200 threads that are mostly idle. Given libraries, it also starts a short thread 50
// times a second, which loads one of them, works in it, and unloads it. -DLIBRARY builds such a
// library. Each -DVERSION has functions of its own.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define JOIN(name, version) name##_v##version
#define NAMED(name, version) JOIN(name, version)
#define STEP __attribute__((noinline))
static volatile long done;

#ifdef LIBRARY
STEP static void NAMED(transform, VERSION)(void) {
	for (int i = 0; i < 100000; i++)
		done++;
	usleep(10000);
	done++;
}

void plugin(void) {
	NAMED(transform, VERSION)();
	done++;
}
#else
STEP static void *NAMED(await_work, VERSION)(void *unused) {
	for (;;) {
		sleep(10);
		done++;
	}
}

STEP static void *run_plugin(void *path) {
	void *library = dlopen(path, RTLD_NOW);
	if (library) {
		((void (*)(void))dlsym(library, "plugin"))();
		dlclose(library);
	}
	return NULL;
}

int main(int argc, char **argv) {
	pthread_t thread;
	for (int i = 1; i < 200; i++)
		pthread_create(&thread, NULL, NAMED(await_work, VERSION), NULL);
	puts("ready");
	fflush(stdout);
	for (long turn = 0;; turn++) {
		usleep(10000);
		if (argc > 1 && pthread_create(&thread, NULL, run_plugin, argv[1 + turn / 50 % (argc - 1)]) == 0)
			pthread_join(thread, NULL);
	}
}
#endif

// Loads every library that it is given, and then spins in the last one's function enter.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
	void *library = NULL;
	for (int i = 1; i < argc; i++)
		if (!(library = dlopen(argv[i], RTLD_NOW))) return 3;
	void (*enter)(volatile long *) = dlsym(library, "enter");
	volatile long turns = -1;
	puts("ready");
	fflush(stdout);
	enter(&turns);
	return 0;
}

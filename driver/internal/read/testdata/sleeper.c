// Sleeps below so many frames of descend, each with 100 bytes.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noipa)) int descend(int frames) {
	volatile char room[100];
	room[0] = 0;
	if (frames > 1) descend(frames - 1);
	else for (puts("ready"), fflush(stdout);;) pause();
	return room[0];
}

int main(int argc, char **argv) { return descend(atoi(argv[1])) + 1; }

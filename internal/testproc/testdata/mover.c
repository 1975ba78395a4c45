// Moves large blocks with blocking calls, and never checks for a short result except to count it. The argument
// says how. For each line of input it prints its counts.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK = 1 << 20 };
static char block[BLOCK];
static volatile long calls, shortened;
static int ends[2];
static const char *how;

static int is(const char *name) { return !strcmp(how, name); }

static void *drain(void *unused) {
	static char room[1 << 16];
	prctl(PR_SET_NAME, "drain");
	while (read(ends[0], room, sizeof room) > 0) continue;
	return unused;
}

// compress runs for 100 ms.
__attribute__((noipa)) void compress(void) {
	clock_t end = clock() + CLOCKS_PER_SEC / 10;
	while (clock() < end)
		for (volatile int i = 0; i < 200000; i++) continue;
}

// write_all is how a careful program writes.
static long write_all(void) {
	long done = 0;
	while (done < BLOCK) done += write(ends[1], block + done, BLOCK - done);
	return done;
}

static void *move(void *unused) {
	int device = is("device") ? open("/dev/urandom", O_RDONLY) : -1;
	prctl(PR_SET_NAME, "mover");
	for (long done;; calls++) {
		if (is("compressor")) compress(), done = write_all();
		else if (is("device")) done = read(device, block, BLOCK);
		else if (is("getrandom")) done = getrandom(block, BLOCK, 0);
		else if (is("send")) done = send(ends[1], block, BLOCK, 0);
		else if (is("writev")) done = writev(ends[1], (struct iovec[]){{block, 100}, {block, BLOCK - 100}}, 2);
		else done = write(ends[1], block, BLOCK);
		shortened += done != BLOCK;
	}
	return unused;
}

int main(int argc, char **argv) {
	how = argv[argc - 1];
	prctl(PR_SET_NAME, "main");
	if (is("send") ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) return 1;
	pthread_t thread;
	pthread_create(&thread, NULL, drain, NULL);
	pthread_create(&thread, NULL, move, NULL);
	while (!calls) usleep(1000);
	setlinebuf(stdout);
	puts("ready");
	for (char line[80]; fgets(line, sizeof line, stdin);) printf("calls=%ld shortened=%ld\n", calls, shortened);
	_exit(0);
}

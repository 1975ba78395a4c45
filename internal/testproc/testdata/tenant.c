// One of the processes of a busy host. It takes the name of its first argument, which says what it does:
//
//   hog, capped              spins
//   writer PATH              writes to a file or a disk, and waits for each write
//   pileup                   has 8 threads wait for a mutex
//   idle PROCESSES THREADS   starts that many processes, each with that many sleeping threads
//   mover                    spins in inside, and after a line of input in outside, where it also starts a child
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_inside = 1, forever = 1;

static void say(const char *line) {
	puts(line);
	fflush(stdout);
}

static void start(void *(*run)(void *)) {
	pthread_t thread;
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 128 << 10);
	if (pthread_create(&thread, &small, run, NULL)) exit(1);
}

FRAME void *rest(void *unused) {
	while (forever) pause();
	return unused;
}

FRAME void *queue_up(void *unused) {
	pthread_mutex_lock(&ledger);
	return unused;
}

FRAME void spin(void) {
	while (forever) continue;
}

FRAME void inside(void) {
	while (is_inside) continue;
}

FRAME void outside(void) {
	if (fork()) say("outside");
	while (forever) continue;
}

FRAME void *move(void *unused) {
	inside();
	outside();
	return unused;
}

FRAME void write_on(const char *path) {
	static char block[1 << 20] __attribute__((aligned(4096)));
	int fd = open(path, O_WRONLY | O_CREAT | O_DSYNC | O_DIRECT, 0600);
	while (pwrite(fd, block, sizeof block, 0) > 0) continue;
	perror(path);
}

// start_idle returns once all threads exist.
static void start_idle(int processes, int threads) {
	int done[2];
	char nothing;
	if (pipe(done)) exit(1);
	while (processes-- > 0) {
		if (fork()) continue;
		while (--threads > 0) start(rest);
		close(done[1]);
		rest(NULL);
	}
	close(done[1]);
	if (read(done[0], &nothing, 1)) exit(1);
}

int main(int argc, char **argv) {
	const char *role = argv[1];
	prctl(PR_SET_NAME, role);
	if (!strcmp(role, "idle")) start_idle(atoi(argv[2]), atoi(argv[3]));
	if (!strcmp(role, "mover")) start(move);
	if (!strcmp(role, "pileup")) {
		pthread_mutex_lock(&ledger);
		for (int i = 0; i < 8; i++) start(queue_up);
	}
	say("ready");
	if (!strcmp(role, "hog") || !strcmp(role, "capped")) spin();
	if (!strcmp(role, "writer")) write_on(argv[argc - 1]);
	if (!strcmp(role, "mover") && getchar()) is_inside = 0;
	rest(NULL);
}

// Starts a spinning child with the pid that its argument names. The child prints "ready".
#include <err.h>
#include <errno.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
	pid_t wanted = atoi(argv[1]);
	struct clone_args args = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&wanted, .set_tid_size = 1};
	long child;
	// Another process may have taken the pid for a moment.
	while ((child = syscall(SYS_clone3, &args, sizeof args)) < 0 && errno == EEXIST) usleep(10000);
	if (child < 0) err(1, "clone3");
	if (child > 0) return pause();
	puts("ready");
	fflush(stdout);
	for (;;) {}
}

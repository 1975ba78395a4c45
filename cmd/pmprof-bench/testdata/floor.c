// The least that a ptrace sampler can do to a thread, at 99 Hz. Arguments: the thread, and seconds.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
	static char stack[8192];
	pid_t tid = atoi(argv[1]);
	for (int left = atof(argv[2]) * 99; left > 0; left--) {
		struct user_regs_struct registers;
		if (ptrace(PTRACE_SEIZE, tid, 0, 0) || ptrace(PTRACE_INTERRUPT, tid, 0, 0) || waitpid(tid, NULL, __WALL) != tid) return 1;
		ptrace(PTRACE_GETREGS, tid, 0, &registers);
		process_vm_readv(tid, &(struct iovec){stack, sizeof stack}, 1, &(struct iovec){(void *)registers.rsp, sizeof stack}, 1, 0);
		ptrace(PTRACE_DETACH, tid, 0, 0);
		usleep(10000);
	}
}

// Prints the pids of two stopped children of a traced process. The first is left by its tracer before its first
// instruction, though it has had a CPU many times, as on a crowded host. The second has stopped itself.
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

static void be_traced(void) {
	ptrace(PTRACE_TRACEME, 0, 0, 0);
	raise(SIGSTOP);
	if (fork() == 0) pause();
	pause();
}

int main(void) {
	pid_t parent = fork();
	if (parent == 0) be_traced();
	waitpid(parent, NULL, 0);
	ptrace(PTRACE_SETOPTIONS, parent, 0, PTRACE_O_TRACEFORK);
	ptrace(PTRACE_CONT, parent, 0, 0);
	waitpid(parent, NULL, 0);

	unsigned long newborn;
	ptrace(PTRACE_GETEVENTMSG, parent, 0, &newborn);
	waitpid(newborn, NULL, __WALL);
	for (int i = 0; i < 10; i++) {
		kill(newborn, SIGSTOP);
		ptrace(PTRACE_CONT, newborn, 0, 0);
		waitpid(newborn, NULL, __WALL);
	}
	ptrace(PTRACE_DETACH, newborn, 0, SIGSTOP);

	pid_t stopped = fork();
	if (stopped == 0) return raise(SIGSTOP);
	waitpid(stopped, NULL, WUNTRACED);
	printf("newborn=%lu stopped=%d\n", newborn, stopped);
	fflush(stdout);
	pause();
}

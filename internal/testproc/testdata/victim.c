// Does the things that a tracer can disturb, and counts what arrives. Each argument starts a thread.
// For each line of input it loads a library, which a leftover breakpoint would kill it for, and prints
// its counts.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// work counts the rounds of all loops. lost and stray count the signals that did not arrive once.
static atomic_long work, lost, stray, continued, interrupted, shortened, failed, forking;
static __thread volatile sig_atomic_t arrived;
static __thread int raising;
static __thread atomic_long *own_work;
#define WORKED (work++, ++*own_work)

static void on_signal(int number) {
	if (number == SIGCONT) continued++;
	else if (number == raising) arrived++;
	else stray++;
}

static void storm(int number) {
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, raising = number);
	pthread_sigmask(SIG_UNBLOCK, &set, NULL);
	for (;; WORKED) {
		arrived = 0;
		raise(number);
		if (arrived == 0) lost++;
		if (arrived > 1) stray++;
	}
}

static void usr1(void) { storm(SIGUSR1); }
static void sigint(void) { storm(SIGINT); }
static void trap(void) { storm(SIGTRAP); }
static void spin(void) { for (;;) WORKED; }

static void await_sigint(void) {
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	for (int number;;)
		if (sigwait(&set, &number) == 0) stray++;
}

static void *nothing(void *unused) { return NULL; }

static void threads(void) {
	for (pthread_t thread;; WORKED)
		if (pthread_create(&thread, NULL, nothing, NULL) || pthread_join(thread, NULL)) failed++;
}

static void forks(void) {
	for (int status;; WORKED, forking++) {
		pid_t child = fork();
		if (child == 0) _exit(stray ? 8 : 7);
		if (waitpid(child, &status, 0) != child || !WIFEXITED(status) || WEXITSTATUS(status) != 7) failed++;
	}
}

static void load(const char *library) {
	void *handle = dlopen(library, RTLD_NOW);
	if (!handle || dlclose(handle)) failed++;
}

static void dlopens(void) { for (;; WORKED) load("libm.so.6"); }

// With alloca the frame is found through rbp, which /proc does not show.
__attribute__((noipa)) static void poll_once(int epoll, int timeout, size_t room) {
	if (epoll_wait(epoll, __builtin_alloca(room), 1, timeout) < 0 && errno == EINTR) interrupted++;
}

static void epoll_alloca(void) { for (int epoll = epoll_create1(0);;) poll_once(epoll, -1, 64); }

static void epoll_forever(void) {
	struct epoll_event event;
	for (int epoll = epoll_create1(0);;)
		if (epoll_wait(epoll, &event, 1, -1) < 0) interrupted++;
}

// Sleeps in a sandbox that kills the process for restart_syscall. The filter is this thread's alone.
static void sandboxed(void) {
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_restart_syscall, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules})) exit(1);
	for (;; WORKED) {
		for (volatile int i = 0; i < 1000000; i++) {}
		if (usleep(5000) && errno != EINTR) failed++;
	}
}

static int ends[2];

static void *drain(void *unused) {
	static char buffer[1 << 16];
	struct epoll_event event = {EPOLLIN};
	int epoll = epoll_create1(0);
	epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event);
	for (;;)
		if (epoll_wait(epoll, &event, 1, -1) < 0) interrupted++;
		else if (read(ends[0], buffer, sizeof buffer) <= 0) failed++;
}

// One thread makes large writes to a pipe, and another polls and reads it.
static void pipes(void) {
	static char buffer[1 << 20];
	pthread_t reader;
	if (pipe(ends) || pthread_create(&reader, NULL, drain, NULL)) exit(1);
	for (;; WORKED)
		if (write(ends[1], buffer, sizeof buffer) != sizeof buffer) shortened++;
}

static struct job {
	const char *name;
	void (*run)(void);
	atomic_long work;
} jobs[] = {
	{"usr1", usr1}, {"sigint", sigint}, {"trap", trap}, {"spin", spin}, {"sigwait", await_sigint},
	{"threads", threads}, {"forks", forks}, {"dlopens", dlopens}, {"pipes", pipes},
	{"epoll", epoll_forever}, {"epoll-alloca", epoll_alloca}, {"sandboxed", sandboxed}, {0},
};

static pthread_barrier_t started;

static void *start(void *argument) {
	struct job *job = argument;
	own_work = &job->work;
	pthread_setname_np(pthread_self(), job->name);
	pthread_barrier_wait(&started);
	job->run();
	return NULL;
}

// Lets each loop finish its round, and so count what happened to it.
static void settle(void) {
	for (struct job *job = jobs; job->name; job++)
		for (long before = job->work; before && job->work == before;) usleep(1000);
}

int main(int argc, char **argv) {
	struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
	int handled[] = {SIGUSR1, SIGINT, SIGTRAP, SIGCONT};
	for (int i = 0; i < 4; i++) sigaction(handled[i], &action, NULL);
	sigaddset(&action.sa_mask, SIGINT);
	pthread_sigmask(SIG_BLOCK, &action.sa_mask, NULL);
	pthread_barrier_init(&started, NULL, argc);
	for (int i = 1; i < argc; i++) {
		struct job *job = jobs;
		while (job->name && strcmp(job->name, argv[i])) job++;
		pthread_t thread;
		if (!job->name || pthread_create(&thread, NULL, start, job)) return 1;
	}
	pthread_barrier_wait(&started);
	setlinebuf(stdout);
	puts("ready");
	for (char line[80]; fgets(line, sizeof line, stdin);) {
		if (line[0] == 's') settle();
		if (line[0] != 'q') load("libresolv.so.2"); // "quick" only counts
		printf("work=%ld lost=%ld stray=%ld continued=%ld interrupted=%ld shortened=%ld failed=%ld forks=%ld\n",
		       work, lost, stray, continued, interrupted, shortened, failed, forking);
	}
	_exit(0);
}

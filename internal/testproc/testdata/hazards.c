// Processes that a careless sampler harms. The argument picks one. For each line of input it prints what it
// has suffered so far.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, used))
#define AFTER __asm__ volatile("")

static sem_t started;
static volatile long work, interrupted, shortened, faults, completions, switches, size = 200;
static const char *argument;

// A filter for this thread alone, which kills the process for restart_syscall.
static void sandbox(void) {
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_restart_syscall, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules})) exit(1);
}

FRAME void nap(long nanoseconds) {
	if (nanosleep(&(struct timespec){0, nanoseconds}, NULL)) interrupted++;
}

FRAME void nap_on_alloca(void) {
	struct timespec *span = __builtin_alloca(size);
	*span = (struct timespec){1000};
	syscall(SYS_nanosleep, span, NULL);
	AFTER;
}

static void (*volatile through_a_pointer)(void);

// It is caught entering a sleep all the time.
FRAME void sandboxed_naps(void) {
	sandbox();
	sem_post(&started);
	for (;; work++) {
		for (volatile int i = 0; i < 20000; i++) {}
		nap(100000);
	}
}

// Only a stop could find its frame pointer.
FRAME void sandboxed_sleeper(void) {
	sandbox();
	sem_post(&started);
	for (through_a_pointer = nap_on_alloca;; work++) through_a_pointer();
}

static int epoll;

FRAME void await_events(struct epoll_event *events) {
	sem_post(&started);
	for (;;)
		if (epoll_wait(epoll, events, 1, -1) < 0) interrupted++;
}

FRAME void fixed_frame(void) { struct epoll_event events[40]; await_events(events); AFTER; }
FRAME void poller(void) { fixed_frame(); AFTER; }

// Leaves the frames of an earlier call of itself, by another caller, where alloca's room will be.
FRAME void varying_frame(int waits) {
	struct epoll_event *events = __builtin_alloca(waits ? 4096 + size : size);
	if (waits) await_events(events);
	__asm__ volatile("" : : "r"(events));
}

FRAME void earlier_caller(void) { char room[512]; __asm__ volatile("" : : "r"(room)); varying_frame(0); AFTER; }
FRAME void stale_frames(void) { earlier_caller(); varying_frame(1); AFTER; }

FRAME void direct(void) { varying_frame(1); AFTER; }

FRAME void unprovable_frame(void) { await_events(__builtin_alloca(size)); AFTER; }
FRAME void unprovable(void) { through_a_pointer = unprovable_frame; through_a_pointer(); AFTER; }

FRAME void spin(void) { sem_post(&started); for (;;) work++; }

static void *count_faults(void *descriptor) {
	for (struct uffd_msg message; read((long)descriptor, &message, sizeof message) > 0;) faults++;
	return NULL;
}

// Runs on the start of an arena whose other pages a handler would have to supply, and never does.
FRAME void userfault(void) {
	enum { STACK = 1 << 16, ARENA = 1 << 20 };
	char *arena = mmap(NULL, ARENA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memset(arena, 1, STACK);
	long descriptor = syscall(SYS_userfaultfd, 0);
	if (ioctl(descriptor, UFFDIO_API, &(struct uffdio_api){UFFD_API}) ||
	    ioctl(descriptor, UFFDIO_REGISTER, &(struct uffdio_register){{(long)arena, ARENA}, UFFDIO_REGISTER_MODE_MISSING}))
		exit(1);
	pthread_t handler;
	pthread_create(&handler, NULL, count_faults, (void *)descriptor);
	ucontext_t context;
	getcontext(&context);
	context.uc_stack = (stack_t){.ss_sp = arena, .ss_size = STACK};
	makecontext(&context, spin, 0);
	setcontext(&context);
}

// Has a worker of io_uring open a FIFO that nobody writes to. A stop of the worker completes that with EINTR.
FRAME void uring(void) {
	struct io_uring_params parameters = {0};
	int ring = syscall(SYS_io_uring_setup, 4, &parameters);
	char *queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
	struct io_uring_sqe *entry = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
	if (ring < 0 || mkfifo(argument, 0600)) exit(1);
	*entry = (struct io_uring_sqe){.opcode = IORING_OP_OPENAT, .flags = IOSQE_ASYNC, .fd = AT_FDCWD, .addr = (long)argument};
	__atomic_store_n((unsigned *)(queues + parameters.sq_off.tail), 1, __ATOMIC_RELEASE);
	syscall(SYS_io_uring_enter, ring, 1, 0, 0, NULL, 0);
	sem_post(&started);
	for (;; work++) {
		completions = *(volatile unsigned *)(queues + parameters.cq_off.tail);
		usleep(1000);
	}
}

// Never sleeps, and makes the calls that a stop cuts short.
FRAME void restless(void) {
	static char buffer[1 << 20];
	int random = open("/dev/urandom", O_RDONLY);
	read(random, buffer, sizeof buffer);
	struct rusage first, now;
	getrusage(RUSAGE_THREAD, &first);
	sem_post(&started);
	for (;; work++) {
		if (read(random, buffer, sizeof buffer) != sizeof buffer) shortened++;
		getrusage(RUSAGE_THREAD, &now);
		switches = now.ru_nvcsw - first.ru_nvcsw;
	}
}

// Enters epoll_wait all the time.
FRAME void busy_poller(void) {
	sem_post(&started);
	for (struct epoll_event event;; work++) {
		for (volatile int i = 0; i < 20000; i++) {}
		if (epoll_pwait2(epoll, &event, 1, &(struct timespec){0, 20000}, NULL) < 0) interrupted++;
	}
}

static const struct hazard {
	const char *name;
	void (*run)(void);
} hazards[] = {
	{"sandboxed-naps", sandboxed_naps}, {"sandboxed-sleeper", sandboxed_sleeper}, {"poller", poller},
	{"direct", direct}, {"stale-frames", stale_frames}, {"unprovable", unprovable}, {"userfault", userfault},
	{"uring", uring}, {"restless", restless}, {"busy-poller", busy_poller}, {0},
};

FRAME void *start(void *hazard) {
	pthread_setname_np(pthread_self(), "hazard");
	void (*run)(void) = ((struct hazard *)hazard)->run;
	if (run == direct) direct();
	else if (run == stale_frames) stale_frames();
	else run();
	AFTER;
	return NULL;
}

int main(int argc, char **argv) {
	const struct hazard *hazard = hazards;
	while (strcmp(hazard->name, argv[1])) hazard++;
	argument = argv[2];
	epoll = epoll_create1(0);
	sem_init(&started, 0, 0);
	pthread_t thread;
	pthread_create(&thread, NULL, start, (void *)hazard);
	sem_wait(&started);
	setlinebuf(stdout);
	puts("ready");
	for (char line[80]; fgets(line, sizeof line, stdin);) {
		if (!strcmp(line, "undumpable\n")) prctl(PR_SET_DUMPABLE, 0);
		printf("work=%ld interrupted=%ld shortened=%ld faults=%ld completions=%ld switches=%ld\n",
		       work, interrupted, shortened, faults, completions, switches);
	}
	_exit(0);
}

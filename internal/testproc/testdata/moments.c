// Work that a sampler gets wrong if a sample is not of its own moment. The thread named "measured" is in site_a or in
// site_b by turns. For each line of input, which has two Unix times, the program prints their shares of the time
// between those, in thousandths.
//   sleeps MICROSECONDS  site_a sleeps that long, again and again for 4 ms; site_b sleeps 4 ms at once
//   crowd THREADS        each site sleeps half a second, and during site_a that many threads wake every 10 ms
//   deep FRAMES          each site spins half a second, site_a below that many frames
//   seconds THREADS      that many threads sleep in site_a through each even second of the wall clock, else in site_b
// In these modes each site spins under the name "a" or "b":
//   renames              the thread renames itself every 20 ms
//   reuses               a new thread starts every 20 ms, with the id of the one before
//   execs OTHER          the process runs the other program after 40 ms; build one with -DSITE=site_b
#define _GNU_SOURCE
#include <linux/futex.h>
#include <linux/sched.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
#ifndef SITE
#define SITE site_a
#endif

static int number;
// The time in each site so far, and what that was at the ends of stays, at least a millisecond apart.
static double spent[2];
static struct mark { double time, spent[2]; } marks[1 << 18];
static _Atomic int marked = 1;
static volatile int crowded;

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_REALTIME, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) void stay(int site, void (*work)(double), double seconds) {
	double start = now();
	work(seconds);
	double end = now();
	spent[site] += end - start;
	int next = marked;
	if (next < sizeof marks / sizeof *marks && end > marks[next - 1].time + 1e-3) {
		marks[next] = (struct mark){end, {spent[0], spent[1]}};
		marked = next + 1;
	}
}

FRAME void site_a(void (*work)(double), double seconds) { stay(0, work, seconds); }
FRAME void site_b(void (*work)(double), double seconds) { stay(1, work, seconds); }

FRAME void spin(double seconds) {
	for (double end = now() + seconds; now() < end;) {}
}

FRAME void rest(double seconds) { usleep(seconds * 1e6); }

FRAME int descend(int frames, double seconds) {
	volatile char room[88];
	room[0] = 0;
	if (frames == 0) spin(seconds);
	else descend(frames - 1, seconds);
	return room[0];
}

FRAME void spin_deep(double seconds) { descend(number, seconds); }

FRAME void rest_until(double second) { clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &(struct timespec){second}, NULL); }

static void *sleeps(void *unused) {
	for (;; site_b(rest, 0.004))
		for (double end = now() + 0.004; now() < end; spin(10e-6)) site_a(rest, number / 1e6);
}

static void *mill_around(void *unused) {
	prctl(PR_SET_NAME, "crowd");
	for (;; usleep(10000))
		while (!crowded) syscall(SYS_futex, &crowded, FUTEX_WAIT_PRIVATE, 0, NULL);
}

static void start_threads(int count, void *(*run)(void *)) {
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 128 << 10);
	for (pthread_t thread; count > 0; count--)
		if (pthread_create(&thread, &small, run, NULL)) exit(1);
}

FRAME void rest_in_crowd(double seconds) {
	crowded = 1;
	syscall(SYS_futex, &crowded, FUTEX_WAKE_PRIVATE, number);
	rest(seconds);
	crowded = 0;
}

static void *crowd(void *unused) {
	for (;; site_b(rest, 0.5)) site_a(rest_in_crowd, 0.5);
}

static void *deep(void *unused) {
	for (;; site_b(spin, 0.5)) site_a(spin_deep, 0.5);
}

static void *seconds(void *unused) {
	for (struct timespec t; clock_gettime(CLOCK_REALTIME, &t) == 0;) (t.tv_sec % 2 ? site_b : site_a)(rest_until, t.tv_sec + 1);
	exit(1);
}

static void *renames(void *unused) {
	for (int turn = 0;; turn ^= 1) {
		prctl(PR_SET_NAME, turn ? "b" : "a");
		(turn ? site_b : site_a)(spin, 0.02);
	}
}

#ifdef __x86_64__
static volatile int turn;

FRAME void take_turn(void) {
	syscall(SYS_prctl, PR_SET_NAME, turn ? "b" : "a");
	(turn ? site_b : site_a)(spin, 0.02);
	syscall(SYS_exit, 0);
}

// The C library cannot choose a thread's id, so this is clone3 by hand.
long clone_taking_turn(struct clone_args *arguments, size_t size);
__asm__(".text\n.type clone_taking_turn, @function\nclone_taking_turn: .cfi_startproc\n mov $435, %eax\n syscall\n"
	"test %eax, %eax\n jz 1f\n ret\n1: .cfi_undefined rip\n call take_turn\n hlt\n .cfi_endproc\n"
	".size clone_taking_turn, . - clone_taking_turn");

static void *reuses(void *unused) {
	static char stack[64 << 10] __attribute__((aligned(16)));
	static volatile int running;
	prctl(PR_SET_NAME, "starter");
	for (int id = 0;; turn ^= 1) {
		struct clone_args arguments = {
			.flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_CHILD_CLEARTID,
			.child_tid = (size_t)&running, .stack = (size_t)stack, .stack_size = sizeof stack,
			.set_tid = id ? (size_t)&id : 0, .set_tid_size = id != 0,
		};
		running = 1;
		long started;
		while ((started = clone_taking_turn(&arguments, sizeof arguments)) < 0) sched_yield();
		id = started;
		while (running) syscall(SYS_futex, &running, FUTEX_WAIT, 1, NULL);
	}
}
#else
#define reuses NULL
#endif

// Returns how much time was spent in a site up to a moment.
static double time_in(int site, double until) {
	while (marks[marked - 1].time < until) usleep(10000);
	struct mark *after = marks + 1;
	while (after->time < until) after++;
	struct mark *before = after - 1;
	double part = (until - before->time) / (after->time - before->time);
	return before->spent[site] + part * (after->spent[site] - before->spent[site]);
}

int main(int argc, char **argv) {
	setlinebuf(stdout);
	const char *mode = argv[1];
	if (!strcmp(mode, "execs")) {
		if (argc == 3) puts("ready");
		SITE(spin, 0.04);
		return execl(argv[2], argv[2], mode, argv[0], "again", NULL);
	}
	number = argc > 2 ? atoi(argv[2]) : 0;
	if (!strcmp(mode, "crowd")) start_threads(number, mill_around);
	prctl(PR_SET_NAME, "measured");
	marks[0].time = now();
	pthread_t thread;
	if (!strcmp(mode, "seconds")) start_threads(number, seconds);
	else pthread_create(&thread, NULL, !strcmp(mode, "sleeps") ? sleeps : !strcmp(mode, "crowd") ? crowd : !strcmp(mode, "deep") ? deep : !strcmp(mode, "renames") ? renames : reuses, NULL);
	prctl(PR_SET_NAME, "main");
	puts("ready");
	for (double from, until; scanf("%lf %lf", &from, &until) == 2;) {
		double a = time_in(0, until) - time_in(0, from), b = time_in(1, until) - time_in(1, from);
		printf("a=%.0f b=%.0f\n", 1000 * a / (until - from), 1000 * b / (until - from));
	}
	_exit(0);
}
